//! Warm pools. A member is a sandbox that no client asked for. A request borrows one, and with it its
//! node and its reservation.

use super::{Platform, Slots};
use crate::clients::Script;
use crate::edge::{SandboxId, Task, Timer, TimerKind, World};
use crate::facts::{Fact, Health};
use crate::lifecycle::{Outcome, Reason, State};
use crate::limits::Limit;
use crate::model::Turn;
use crate::scenario::{NodeId, Scenario, WorkloadId};
use crate::supply::Pool;
use crate::units::{Span, Time};

pub(super) struct Pools {
    pools: Vec<Stand>,
    /// A request's member, and a member's latest request.
    partners: Slots<SandboxId>,
    /// Members whose requests have ended during this event.
    returned: Vec<SandboxId>,
    /// Whether some pool may need more members.
    is_short: bool,
}

/// How one pool stands.
struct Stand {
    rules: Pool,
    script: Script,
    workload: WorkloadId,
    booted: u64,
    /// The latest on top, so that those which are not needed grow old. Some have since left.
    idle: Vec<SandboxId>,
    /// Members to boot beyond what is asked for now: all at the start, and one for each rejected request.
    owed: u64,
    /// After a boot fails it waits, and twice as long each time, or it might fail for ever at one instant.
    setbacks: u32,
    not_before: Time,
    is_timed: bool,
}

const FIRST_WAIT: Span = Span(100 * Span::MILLISECOND.0);
const UNSTOPPED: [State; 6] = {
    use State::*;
    [Queued, Admitted, Creating, Ready, Lent, Resetting]
};

impl Pools {
    pub fn new(scenario: &Scenario) -> Self {
        let scripts =
            (0..).map(WorkloadId).zip(Script::all(scenario)).skip(scenario.workloads.len());
        let pools = scenario.pools.iter().zip(scripts).map(|(pool, (workload, script))| Stand {
            rules: pool.clone(),
            script,
            workload,
            booted: 0,
            idle: Vec::new(),
            owed: pool.size,
            setbacks: 0,
            not_before: Time::ZERO,
            is_timed: false,
        });
        Self {
            pools: pools.collect(),
            partners: Slots::default(),
            returned: Vec::new(),
            is_short: true,
        }
    }

    pub fn partner(&self, id: SandboxId) -> SandboxId {
        self.partners[id]
    }

    /// A request found no member.
    pub fn miss(&mut self, pool: usize, waits: bool) {
        self.pools[pool].owed += u64::from(!waits);
        self.is_short = true;
    }
}

impl<S: Default> Platform<S> {
    pub fn look_after_pools(&mut self) {
        self.pools.pools.iter_mut().for_each(|pool| pool.is_timed = false);
        self.pools.is_short = true;
    }

    /// Whatever made boots fail may be over.
    pub fn forgive_pools(&mut self) {
        self.pools
            .pools
            .iter_mut()
            .for_each(|pool| (pool.setbacks, pool.not_before) = (0, Time::ZERO));
        self.look_after_pools();
    }

    pub fn expire_member(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let Some(pool) =
            (self.state(id) == State::Ready).then(|| self.sandboxes.pool_of(id)).flatten()
        else {
            return;
        };
        let timeout = self.pools.pools[pool].rules.idle_timeout;
        if timeout.is_some_and(|timeout| self.sandboxes[id].since + timeout <= turn.now)
            && self.sandboxes.members(pool, &UNSTOPPED) > self.wanted(pool)
        {
            self.begin_stop(id, Reason::Idle.outcome(), turn);
        }
    }

    #[inline]
    pub(super) fn is_member(&self, id: SandboxId) -> bool {
        self.sandboxes.pool_of(id).is_some()
    }

    /// Whether it is a request that borrows a member.
    #[inline]
    pub(super) fn is_pooled(&self, id: SandboxId) -> bool {
        !self.is_plain && self.conduct(id).pool.is_some()
    }

    pub(super) fn lease(
        &mut self,
        id: SandboxId,
        pool: usize,
        turn: &mut Turn<'_, impl World>,
    ) -> bool {
        let mut idle = std::iter::from_fn(|| self.pools.pools[pool].idle.pop());
        let Some(member) = idle.find(|member| self.sandboxes.state(*member) == State::Ready) else {
            return false;
        };
        *self.pools.partners.fresh(id) = member;
        *self.pools.partners.fresh(member) = id;
        self.pools.is_short = true;
        self.sandboxes[member].commands += 1;
        self.sandboxes.shift(member, State::Lent, turn);
        let theirs = *self.sandboxes.life(member);
        let life = self.sandboxes.life_mut(id);
        (life.cpu, life.memory) = (theirs.cpu, theirs.memory);
        (self.sandboxes[id].node, self.sandboxes[id].threads) =
            (self.sandboxes[member].node, theirs.cpu.threads());
        self.provision.storage.share_image(member, id);
        self.sandboxes.shift(id, State::Admitted, turn);
        self.begin_create(id, turn);
        true
    }

    pub(super) fn member_booted(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        self.sandboxes.pool_of(id).into_iter().for_each(|pool| self.pools.pools[pool].setbacks = 0);
        self.offer_member(id, turn);
    }

    pub(super) fn member_was_reset(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let (workload, began) = (self.sandboxes[id].workload, self.sandboxes[id].since);
        turn.world.note(Fact::Upkept { workload, task: Task::Reset, began });
        self.sandboxes.shift(id, State::Ready, turn);
        self.offer_member(id, turn);
    }

    /// A member has begun to stop.
    pub(super) fn fail_borrower(
        &mut self,
        member: SandboxId,
        outcome: Outcome,
        turn: &mut Turn<'_, impl World>,
    ) {
        if let (true, Some(reason)) = (self.sandboxes[member].commands > 0, outcome.reason()) {
            self.abandon(self.pools.partner(member), reason, turn);
        }
    }

    /// For a member or a request that is about to end.
    pub(super) fn leave_pool(&mut self, id: SandboxId, now: Time) {
        if self.is_pooled(id) && self.state(id).is_alive() {
            self.pools.returned.push(self.pools.partner(id));
        }
        let Some(pool) = self.sandboxes.pool_of(id) else { return };
        let (life, pool) = (self.sandboxes.life(id), &mut self.pools.pools[pool]);
        let has_failed =
            life.reached(State::Ready).is_none() || life.outcome == Reason::OutOfMemory.outcome();
        if has_failed && now >= pool.not_before {
            pool.not_before = now + Span(FIRST_WAIT.0 << pool.setbacks.min(36));
            pool.setbacks += 1;
        }
        self.pools.is_short = true;
    }

    /// Stops the idle members on nodes that are drained, so that others boot elsewhere.
    pub(super) fn retire_members(&mut self, nodes: &[NodeId], turn: &mut Turn<'_, impl World>) {
        for id in self.ids(|_, node| nodes.binary_search(&node).is_ok()) {
            if self.is_member(id) && self.state(id) == State::Ready {
                self.begin_stop(id, Outcome::Completed, turn);
            }
        }
    }

    /// Resets what was returned, and boots what is lacking. Returns whether there was anything to look at.
    pub(super) fn tend_pools(&mut self, turn: &mut Turn<'_, impl World>) -> Result<bool, Limit> {
        let returned = std::mem::take(&mut self.pools.returned);
        for &id in &returned {
            let Some(pool) =
                (self.state(id) == State::Lent).then(|| self.sandboxes.pool_of(id)).flatten()
            else {
                continue;
            };
            if self.pools.pools[pool]
                .rules
                .uses
                .is_some_and(|uses| self.sandboxes[id].commands >= uses)
            {
                self.begin_stop(id, Outcome::Completed, turn);
            } else {
                self.sandboxes.shift(id, State::Resetting, turn);
                self.start(id, Task::Reset, turn);
            }
        }
        let is_short = std::mem::take(&mut self.pools.is_short);
        for pool in (0..self.pools.pools.len()).filter(|_| is_short) {
            self.refill(pool, turn)?;
        }
        Ok(is_short || !returned.is_empty())
    }

    /// No request is left, and none will come.
    pub(super) fn close_pools(&mut self, turn: &mut Turn<'_, impl World>) {
        if !self.sandboxes.is_empty() {
            self.ids(|_, _| true)
                .into_iter()
                .for_each(|id| self.cut_down(id, Outcome::Completed, turn));
        }
    }

    fn wanted(&self, pool: usize) -> u64 {
        let Pool { size, min, spare, .. } = self.pools.pools[pool].rules;
        let asked =
            self.sandboxes.members(pool, &[State::Lent]) + self.scheduler.queue.waiting_for(pool);
        (asked + spare).clamp(min, size)
    }

    fn refill(&mut self, pool: usize, turn: &mut Turn<'_, impl World>) -> Result<(), Limit> {
        let (wanted, has) = (self.wanted(pool), self.sandboxes.members(pool, &UNSTOPPED));
        let room = self.pools.pools[pool].rules.size
            - has
            - self.sandboxes.members(pool, &[State::Stopping]);
        let stand = &mut self.pools.pools[pool];
        let lacking = wanted.saturating_sub(has).max(std::mem::take(&mut stand.owed)).min(room);
        if lacking > 0 && turn.now < stand.not_before {
            if !std::mem::replace(&mut stand.is_timed, true) {
                turn.world.wake(stand.not_before, Timer::about(TimerKind::Refill, pool, 0));
            }
            return Ok(());
        }
        for _ in 0..lacking {
            let Stand { script, workload, booted, .. } = &mut self.pools.pools[pool];
            let (workload, index) = (*workload, std::mem::replace(booted, *booted + 1));
            let (request, needs) = (script.request(index), script.needs(index));
            self.create(workload, index, request, Some(needs), turn)?;
        }
        Ok(())
    }

    fn offer_member(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let Some(pool) = self.sandboxes.pool_of(id).filter(|_| self.state(id) == State::Ready)
        else {
            return;
        };
        if self.nodes.health(self.sandboxes[id].node) == Health::Drained {
            return self.begin_stop(id, Outcome::Completed, turn);
        }
        let Stand { idle, rules, .. } = &mut self.pools.pools[pool];
        if idle.len() as u64 > 2 * rules.size {
            idle.retain(|member| self.sandboxes.state(*member) == State::Ready);
        }
        idle.push(id);
        if let Some(timeout) = rules.idle_timeout {
            turn.world.wake(turn.now + timeout, Timer { kind: TimerKind::MemberIdle, sandbox: id });
        }
        self.scheduler.has_moved |= self.scheduler.queue.waiting_for(pool) > 0;
    }
}
