//! Warm pools: how many members each boots, and which idle member a request leases.
//!
//! A member is a sandbox that no client asked for. A request borrows one, and with it its node and
//! its reservation.

use std::collections::BTreeSet;

use crate::api::SandboxSpec;
use crate::ids::{PoolId, SandboxId};
use crate::lifecycle::Reason;
use crate::sampler::Sampler;
use crate::scenario::Scenario;
use crate::scenario::supply::Pool;
use crate::slots::Slots;
use crate::units::{Span, Time};
use crate::world::{Context, Timer, World};

pub(super) struct Pools {
    pools: Vec<PoolState>,
    /// A request's member, and a member's latest request.
    partners: Slots<SandboxId>,
    /// Members whose requests have ended, and which are yet to be reset.
    returned: Vec<SandboxId>,
    /// The pools that may need more members, and those whose last boot failed.
    unchecked: BTreeSet<PoolId>,
    failing: BTreeSet<PoolId>,
    /// The pools that are asked for nothing more, and whose members have not made way yet.
    released: BTreeSet<PoolId>,
}

struct PoolState {
    rules: Pool,
    sampler: Sampler,
    is_open: bool,
    booted: u64,
    /// The latest on top, so that those which are not needed grow old. Some have since left.
    idle: Vec<SandboxId>,
    /// Members to boot beyond what is asked for now: all at first, and one for each rejected request.
    owed: u64,
    backoff: Backoff,
}

/// After a boot fails, a pool waits twice as long each time, or it might fail for ever at one instant.
#[derive(Default)]
struct Backoff {
    failures: u32,
    cause: Option<Reason>,
    until: Time,
    has_timer: bool,
}

/// How a pool stands.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Occupancy {
    /// Its members that have not begun to stop, and those that have.
    pub running: u64,
    pub stopping: u64,
    /// Its requests that have a member or wait for one.
    pub asked: u64,
}

const FIRST_BACKOFF: Span = Span(100 * Span::MILLISECOND.0);
/// More members than this boot in several events of one instant, so that no event takes long.
const BOOTS_AT_ONCE: u64 = 1 << 14;

impl Pools {
    pub fn new(scenario: &Scenario) -> Self {
        let pools = (0..).map(PoolId).zip(&scenario.pools).map(|(id, pool)| PoolState {
            rules: pool.clone(),
            sampler: Sampler::new(scenario, scenario.members_of(id)),
            is_open: false,
            booted: 0,
            idle: Vec::new(),
            owed: pool.size,
            backoff: Backoff::default(),
        });
        let (partners, returned, unchecked, failing, released) = Default::default();
        Self { pools: pools.collect(), partners, returned, unchecked, failing, released }
    }

    pub fn len(&self) -> usize {
        self.pools.len()
    }

    pub fn rules(&self, pool: PoolId) -> &Pool {
        &self.pools[pool.index()].rules
    }

    pub fn is_open(&self, pool: PoolId) -> bool {
        self.pools[pool.index()].is_open
    }

    /// Lets every pool boot members, or none.
    pub fn set_open(&mut self, is_open: bool) {
        self.pools.iter_mut().for_each(|pool| pool.is_open = is_open);
        self.unchecked.extend((0..self.pools.len() as u32).map(PoolId));
    }

    /// Marks a pool as one whose members may make way. A request for it takes that back.
    pub fn release(&mut self, pool: PoolId) {
        self.released.insert(pool);
    }

    /// Closes the pools that were released, and returns their idle members among some that have left.
    #[inline]
    pub fn close_released(&mut self) -> Vec<SandboxId> {
        let mut idle = Vec::new();
        while let Some(pool) = self.released.pop_first() {
            self.pools[pool.index()].is_open = false;
            idle.append(&mut self.pools[pool.index()].idle);
        }
        idle
    }

    /// A request has come for a pool.
    pub fn reopen(&mut self, pool: PoolId) {
        self.released.remove(&pool);
        self.pools[pool.index()].is_open = true;
    }

    /// A request found no member, and either waits for one or was rejected.
    pub fn miss(&mut self, pool: PoolId, waits: bool) {
        self.pools[pool.index()].owed += u64::from(!waits);
        self.unchecked.insert(pool);
    }

    pub fn add_idle(
        &mut self,
        pool: PoolId,
        member: SandboxId,
        is_idle: impl Fn(SandboxId) -> bool,
    ) {
        let PoolState { idle, rules, .. } = &mut self.pools[pool.index()];
        if idle.len() as u64 > 2 * rules.size {
            idle.retain(|member| is_idle(*member));
        }
        idle.push(member);
    }

    /// Gives a request the member that has been idle for the shortest time.
    pub fn lease(
        &mut self,
        pool: PoolId,
        request: SandboxId,
        is_idle: impl Fn(SandboxId) -> bool,
    ) -> Option<SandboxId> {
        let member =
            std::iter::from_fn(|| self.pools[pool.index()].idle.pop()).find(|it| is_idle(*it))?;
        *self.partners.fresh(request) = member;
        *self.partners.fresh(member) = request;
        self.unchecked.insert(pool);
        Some(member)
    }

    /// A request's member, or a member's latest request.
    pub fn partner(&self, id: SandboxId) -> SandboxId {
        self.partners[id]
    }

    /// A request that had a member has ended.
    pub fn give_back(&mut self, request: SandboxId) {
        self.returned.push(self.partners[request]);
    }

    pub fn take_returned(&mut self) -> Vec<SandboxId> {
        std::mem::take(&mut self.returned)
    }

    pub fn member_booted(&mut self, pool: PoolId) {
        let backoff = &mut self.pools[pool.index()].backoff;
        (backoff.failures, backoff.cause) = (0, None);
    }

    /// `failure` is why the member never became ready, or could not stay so.
    pub fn member_ended(&mut self, pool: PoolId, failure: Option<Reason>, now: Time) {
        let backoff = &mut self.pools[pool.index()].backoff;
        if failure.is_some() && now >= backoff.until {
            backoff.until = now + Span(FIRST_BACKOFF.0 << backoff.failures.min(36));
            (backoff.failures, backoff.cause) = (backoff.failures + 1, failure);
            self.failing.insert(pool);
        }
        self.unchecked.insert(pool);
    }

    /// Why the pool's latest boot failed, unless one has succeeded since.
    pub fn failure(&self, pool: PoolId) -> Option<Reason> {
        self.pools[pool.index()].backoff.cause
    }

    /// Lets every pool try again at once, since whatever made boots fail may be over.
    pub fn reset_backoffs(&mut self) {
        for pool in std::mem::take(&mut self.failing) {
            self.pools[pool.index()].backoff = Backoff::default();
            self.unchecked.insert(pool);
        }
    }

    pub fn refill_timer_came(&mut self, pool: PoolId) {
        self.pools[pool.index()].backoff.has_timer = false;
        self.unchecked.insert(pool);
    }

    /// The pools that may need more members, in order.
    pub fn take_unchecked(&mut self) -> BTreeSet<PoolId> {
        std::mem::take(&mut self.unchecked)
    }

    /// Whether the pool has more members than it wants.
    pub fn has_surplus(&self, pool: PoolId, occupancy: Occupancy) -> bool {
        occupancy.running > self.pools[pool.index()].wanted(occupancy)
    }

    /// The members to boot now. If more are to follow, it sets a timer for them.
    pub fn refill(
        &mut self,
        id: PoolId,
        occupancy: Occupancy,
        cx: &mut Context<'_, impl World>,
    ) -> Vec<SandboxSpec> {
        let pool = &mut self.pools[id.index()];
        if !pool.is_open {
            return Vec::new();
        }
        let room = pool.rules.size - occupancy.running - occupancy.stopping;
        let lacking = pool.wanted(occupancy).saturating_sub(occupancy.running);
        let lacking = lacking.max(std::mem::take(&mut pool.owed)).min(room);
        let may_boot = cx.now >= pool.backoff.until && !pool.backoff.has_timer;
        let boots = if may_boot { lacking.min(BOOTS_AT_ONCE) } else { 0 };
        if cx.now >= pool.backoff.until {
            pool.owed = lacking - boots;
        }
        if lacking > boots && !std::mem::replace(&mut pool.backoff.has_timer, true) {
            cx.set_timer(pool.backoff.until.max(cx.now), Timer::Refill(id));
        }
        pool.booted += boots;
        (pool.booted - boots..pool.booted).map(|index| pool.sampler.sandbox(index)).collect()
    }
}

impl PoolState {
    fn wanted(&self, occupancy: Occupancy) -> u64 {
        (occupancy.asked + self.rules.spare).clamp(self.rules.min, self.rules.size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::platform::cluster::cluster;
    use crate::world::Effect;

    const POOL: PoolId = PoolId(0);

    #[test]
    fn a_pool_waits_twice_as_long_after_each_boot_that_fails() {
        let (mut pools, mut effects) = (Pools::new(&cluster()), vec![]);
        pools.set_open(true);
        for second in 0..3 {
            let cx = &mut Context::at(second, &mut effects);
            pools.refill_timer_came(POOL);
            assert_eq!(pools.refill(POOL, Occupancy::default(), cx).len(), 1);
            pools.member_ended(POOL, Some(Reason::CreateFailed), cx.now);
            assert!(pools.refill(POOL, Occupancy::default(), cx).is_empty());
        }
        let timer = |ms: u64| Effect::SetTimer(Time(ms * Span::MILLISECOND.0), Timer::Refill(POOL));
        assert_eq!(effects, [100, 1200, 2400].map(timer));
    }

    #[test]
    fn a_request_leases_the_member_that_came_back_last_and_is_still_idle() {
        let mut pools = Pools::new(&cluster());
        let [oldest, newer, gone, request] =
            [0, 1, 2, 3].map(|slot| SandboxId { slot, generation: 0 });
        [oldest, newer, gone].into_iter().for_each(|member| pools.add_idle(POOL, member, |_| true));
        assert_eq!(pools.lease(POOL, request, |member| member != gone), Some(newer));
        pools.release(POOL);
        assert_eq!(pools.close_released(), [oldest]);
    }
}
