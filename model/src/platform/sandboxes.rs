//! The sandboxes that have not ended, in slots that are reused, and the one place where a
//! sandbox's state changes.

use std::hint::select_unpredictable;
use std::ops::{Index, IndexMut};

use super::Request;
use super::expiry::IdleWatch;
use crate::edge::{SandboxId, World};
use crate::facts::{Fact, Subject};
use crate::lifecycle::{Life, Outcome, State};
use crate::limits::{self, Limit};
use crate::model::Turn;
use crate::prefetch::prefetch;
use crate::scenario::{NodeId, Scenario, WorkloadId};
use crate::units::{Span, Time};

pub(super) struct Sandboxes<S> {
    rows: Vec<Sandbox<S>>,
    details: Vec<Details>,
    free: Vec<u32>,
    /// How many are on a node, the members of pools aside.
    pub alive: u64,
    /// The workload of the first pool's members, and how many each pool has in each state.
    first_pool: u32,
    members: Vec<[u64; State::Ended as usize + 1]>,
    open_members: usize,
}

/// All that a step of a sandbox touches: one cache line.
#[repr(align(64))]
pub(super) struct Sandbox<S> {
    generation: u32,
    pub state: State,
    pub idle: IdleWatch,
    /// The most that one command may use.
    pub threads: u16,
    pub workload: WorkloadId,
    /// Meaningless while it is queued.
    pub node: NodeId,
    pub index: u64,
    /// When it entered its state.
    pub since: Time,
    pub commands: u64,
    /// How long its latest command would take alone.
    pub alone: Span,
    pub session: S,
}

/// What is needed only a few times in a life: one more line.
#[repr(align(64))]
struct Details(Life);

const NO_NODE: NodeId = NodeId(u32::MAX);
/// Aligned rows are copied whenever they outgrow their room, and room that is never touched is free.
const FIRST_ROOM: u64 = 1 << 19;

impl<S: Default> Sandboxes<S> {
    pub fn new(scenario: &Scenario) -> Self {
        let counts = scenario.workloads.iter().map(|workload| workload.count.unwrap_or(u64::MAX));
        let room = counts.fold(0, u64::saturating_add).min(FIRST_ROOM) as usize;
        Self {
            rows: Vec::with_capacity(room),
            details: Vec::with_capacity(room),
            free: Vec::new(),
            alive: 0,
            first_pool: scenario.workloads.len() as u32,
            members: vec![Default::default(); scenario.pools.len()],
            open_members: 0,
        }
    }
    pub fn add(
        &mut self,
        workload: WorkloadId,
        index: u64,
        request: Request,
        turn: &mut Turn<'_, impl World>,
    ) -> Result<SandboxId, Limit> {
        let mut row = Sandbox {
            generation: 0,
            state: State::Queued,
            idle: if request.idle_timeout.is_some() { IdleWatch::Unset } else { IdleWatch::Never },
            threads: request.cpu.threads(),
            workload,
            node: NO_NODE,
            index,
            since: turn.now,
            commands: request.steps_done,
            alone: Span::ZERO,
            session: S::default(),
        };
        let details = Details(Life::new(request.cpu, request.memory, turn.now));
        let id = match self.free.pop() {
            Some(slot) => {
                let generation = self.rows[slot as usize].generation.wrapping_add(1);
                row.generation = generation;
                self.rows[slot as usize] = row;
                self.details[slot as usize] = details;
                SandboxId { slot, generation }
            }
            None if self.rows.len() as u64 == limits::SANDBOXES => return Err(Limit::Sandboxes),
            None => {
                self.rows.push(row);
                self.details.push(details);
                SandboxId { slot: self.rows.len() as u32 - 1, generation: 0 }
            }
        };
        match self.pool_of(id) {
            Some(pool) => self.count_member(id, pool, State::Ended, turn),
            None => turn.world.note(Fact::Arrived(self.subject(id))),
        }
        Ok(id)
    }

    /// Moves a sandbox to its next state.
    #[inline(always)]
    pub fn shift(&mut self, id: SandboxId, to: State, turn: &mut Turn<'_, impl World>) {
        self.shift_from(id, self[id].state, to, turn);
    }

    /// Likewise. With both states known beforehand, the compiler drops all that does not concern them.
    #[inline(always)]
    pub fn shift_from(
        &mut self,
        id: SandboxId,
        from: State,
        to: State,
        turn: &mut Turn<'_, impl World>,
    ) {
        let (sandbox, life) =
            (&mut self.rows[id.slot as usize], &mut self.details[id.slot as usize].0);
        debug_assert_eq!(sandbox.state, from);
        (sandbox.state, sandbox.since) = (to, turn.now);
        life.mark(from, to, turn.now);
        // No member runs a command, so a step is spared the question.
        match sandbox
            .pool(self.first_pool)
            .filter(|_| to != State::Running && from != State::Running)
        {
            Some(pool) => self.count_member(id, pool, from, turn),
            None => {
                self.alive += u64::from(to == State::Admitted);
                self.alive -= u64::from(to == State::Ended && from.is_alive());
                turn.world.note(Fact::Moved { sandbox: sandbox.subject(id, life), from, to });
            }
        }
        if to == State::Ended {
            self.free.push(id.slot);
        }
    }

    /// The pool that it is a member of, if any.
    #[inline(always)]
    pub fn pool_of(&self, id: SandboxId) -> Option<usize> {
        self[id].pool(self.first_pool)
    }

    pub fn members(&self, pool: usize, states: &[State]) -> u64 {
        states.iter().map(|state| self.members[pool][*state as usize]).sum()
    }

    pub fn has_only_members(&self) -> bool {
        self.free.len() + self.open_members == self.rows.len()
    }

    #[inline(never)]
    fn count_member(
        &mut self,
        id: SandboxId,
        pool: usize,
        from: State,
        turn: &mut Turn<'_, impl World>,
    ) {
        let to = self[id].state;
        let counts = &mut self.members[pool];
        counts[from as usize] = counts[from as usize].wrapping_sub(1);
        counts[to as usize] = counts[to as usize].wrapping_add(1);
        self.open_members =
            self.open_members + usize::from(from == State::Ended) - usize::from(to == State::Ended);
        turn.world.note(Fact::Member { member: self.subject(id), from, to });
    }

    /// Says how the sandbox will be counted when it ends.
    pub fn settle(&mut self, id: SandboxId, outcome: Outcome) {
        self.life_mut(id).outcome = outcome;
    }

    /// Tells of the end of the command that is running.
    #[inline(always)]
    pub fn note_command(&self, id: SandboxId, finished: bool, turn: &mut Turn<'_, impl World>) {
        let Sandbox { since: issued, alone, .. } = self[id];
        turn.world.note(Fact::Command { sandbox: self.subject(id), issued, alone, finished });
    }

    /// `Ended` also once its slot has gone to another.
    #[inline]
    pub fn state(&self, id: SandboxId) -> State {
        match self.rows.get(id.slot as usize) {
            Some(row) if row.generation == id.generation => row.state,
            _ => State::Ended,
        }
    }

    #[inline(always)]
    pub fn subject(&self, id: SandboxId) -> Subject<'_> {
        self[id].subject(id, self.life(id))
    }

    #[inline]
    pub fn life(&self, id: SandboxId) -> &Life {
        &self.details[id.slot as usize].0
    }

    pub fn life_mut(&mut self, id: SandboxId) -> &mut Life {
        &mut self.details[id.slot as usize].0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.free.len() == self.rows.len()
    }

    pub fn ids(&self, pick: impl Fn(WorkloadId, NodeId) -> bool) -> Vec<SandboxId> {
        let open = (0..)
            .zip(&self.rows)
            .filter(|(_, row)| row.state != State::Ended && pick(row.workload, row.node));
        let mut open: Vec<_> = open
            .map(|(slot, row)| {
                (row.workload, row.index, SandboxId { slot, generation: row.generation })
            })
            .collect();
        open.sort_unstable();
        open.into_iter().map(|(_, _, id)| id).collect()
    }

    #[inline]
    pub fn prefetch(&self, ids: impl Iterator<Item = SandboxId>) {
        let rows = self.rows.as_ptr();
        ids.for_each(|id| prefetch(rows.wrapping_add(id.slot as usize)));
    }

    /// They are needed up to the end of the first command, and from that of the last.
    #[inline(always)]
    pub fn prefetch_details(
        &self,
        ids: impl Iterator<Item = SandboxId>,
        may_end: impl Fn(&S, u64) -> bool,
    ) {
        let (rows, details) = (&self.rows[..], self.details.as_ptr());
        for slot in ids.map(|id| id.slot as usize) {
            let Some(row) = rows.get(slot) else { continue };
            let is_at_an_end = (row.commands <= 1) | may_end(&row.session, row.commands);
            let is_needed = is_at_an_end & (row.state != State::Ready);
            prefetch(details.wrapping_add(select_unpredictable(is_needed, slot, 0)));
        }
    }
}

impl<S> Sandbox<S> {
    #[inline(always)]
    fn pool(&self, first_pool: u32) -> Option<usize> {
        self.workload.0.checked_sub(first_pool).map(|pool| pool as usize)
    }

    #[inline(always)]
    fn subject<'a>(&self, id: SandboxId, life: &'a Life) -> Subject<'a> {
        let Self { workload, index, node, commands, .. } = *self;
        Subject { id, workload, index, node: (node != NO_NODE).then_some(node), commands, life }
    }
}

impl<S> Index<SandboxId> for Sandboxes<S> {
    type Output = Sandbox<S>;
    #[inline]
    fn index(&self, id: SandboxId) -> &Sandbox<S> {
        &self.rows[id.slot as usize]
    }
}

impl<S> IndexMut<SandboxId> for Sandboxes<S> {
    #[inline]
    fn index_mut(&mut self, id: SandboxId) -> &mut Sandbox<S> {
        &mut self.rows[id.slot as usize]
    }
}

const _: () = assert!(size_of::<Sandbox<crate::clients::Session>>() == 64);
const _: () = assert!(size_of::<Details>() == 64);
