//! The sandboxes that have not ended and their open commands, in slots that are used again.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use crate::api::SandboxSpec;
use crate::facts::{Fact, Subject};
use crate::ids::{CommandId, Label, NodeId, PoolId, SandboxId, WorkloadId};
use crate::lifecycle::{Life, Outcome, State};
use crate::prefetch::prefetch;
use crate::scenario::Scenario;
use crate::units::{Span, Time};
use crate::world::{Context, World};

pub(super) struct SandboxTable<S> {
    rows: Vec<Row<S>>,
    lives: Vec<AlignedLife>,
    free: Vec<u32>,
    /// The open commands that found their sandbox's row taken by another, the oldest first.
    overflow: FxHashMap<SandboxId, VecDeque<OpenCommand>>,
    /// Each node's sandboxes, among some that have ended. It is built when it is first needed, so a
    /// run with no fault of a node does not pay for it.
    by_node: Option<FxHashMap<NodeId, Vec<SandboxId>>>,
    /// How many sandboxes are on a node, the members of pools aside.
    alive: u64,
    /// The workload id of the first pool's members, and each pool's count of members in each state.
    first_pool: u32,
    members: Vec<[u64; State::Ended as usize + 1]>,
    open_members: usize,
}

/// All that a command touches of its sandbox, in one cache line.
#[repr(align(64))]
struct Row<S> {
    generation: u32,
    state: State,
    flags: Flags,
    /// The most threads that one command may use.
    threads: u16,
    workload: WorkloadId,
    node: NodeId,
    index: u64,
    /// The number that its next command will have.
    commands: u32,
    /// The number of its oldest open command, or [`NO_COMMAND`].
    command: u32,
    /// When that command was issued or, if there is none, when the sandbox became idle.
    since: Time,
    /// How long that command would take alone.
    alone: Span,
    session: S,
}

/// The fields that a sandbox needs only a few times, in a second cache line.
#[repr(align(64))]
struct AlignedLife(Life);

bitflags::bitflags! {
    /// Which of the rarer features a sandbox's commands must attend to.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Flags: u8 {
        /// It has open commands besides the one in its row.
        const OVERFLOWS = 1;
        /// It needs a timer for its `idle_timeout`, or for its `pause_idle`, once it is idle.
        const ARMS_IDLE_TIMEOUT = 2;
        const ARMS_PAUSE_IDLE = 4;
        /// Its commands may still read, write or touch something.
        const HAS_PENDING_DEMAND = 8;
        /// One of its commands has touched memory that it frees as it ends.
        const USES_SCRATCH = 16;
        const FAILS_ON_ERROR = 32;
        /// It has not ended and is no member of a pool, so a request may name it.
        const HAS_CLIENT = 64;
        /// One of its commands has had a timeout, or was counted by the telemetry.
        const TRACKS_COMMANDS = 128;
    }
}

/// A command that was issued and has not ended. It may still be waiting to begin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct OpenCommand {
    pub number: u32,
    pub issued: Time,
    pub alone: Span,
}

/// A sandbox as its client sees it.
pub struct SandboxView<'a, S> {
    pub label: Label,
    pub state: State,
    /// The number that its next command will have.
    pub commands: u32,
    pub session: &'a mut S,
}

/// How many sandboxes there are, with the members of pools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SandboxCounts {
    /// Those that are alive or queued.
    pub open: u64,
    pub queued: u64,
    /// The most that were open at once.
    pub peak: u64,
}

const NO_NODE: NodeId = NodeId(u32::MAX);
const NO_COMMAND: u32 = u32::MAX;
/// The rows reserved at the start. Growing copies aligned rows, and untouched pages cost nothing.
const FIRST_CAPACITY: u64 = 1 << 19;

const _: () = assert!(size_of::<Row<[u64; 2]>>() == 64 && size_of::<AlignedLife>() == 64);

impl<S: Default> SandboxTable<S> {
    pub fn new(scenario: &Scenario) -> Self {
        let counts = scenario.workloads.iter().map(|workload| match &workload.arrivals {
            crate::scenario::Arrivals::Trace(trace) => trace.alive,
            _ => workload.count.unwrap_or(u64::MAX),
        });
        let capacity = counts.fold(0, u64::saturating_add).min(FIRST_CAPACITY) as usize;
        Self::with_capacity(capacity, scenario.workloads.len() as u32, scenario.pools.len())
    }

    fn with_capacity(capacity: usize, first_pool: u32, pools: usize) -> Self {
        Self {
            rows: Vec::with_capacity(capacity),
            lives: Vec::with_capacity(capacity),
            free: Vec::new(),
            overflow: FxHashMap::default(),
            by_node: None,
            alive: 0,
            first_pool,
            members: vec![Default::default(); pools],
            open_members: 0,
        }
    }

    /// Adds a sandbox in the state `Queued`.
    #[inline]
    pub fn insert(
        &mut self,
        spec: &SandboxSpec,
        flags: Flags,
        cx: &mut Context<'_, impl World>,
    ) -> SandboxId {
        let has_client = spec.label.workload.0 < self.first_pool;
        let mut row = Row {
            generation: 0,
            state: State::Queued,
            flags: if has_client { flags | Flags::HAS_CLIENT } else { flags },
            threads: spec.cpu.threads(),
            workload: spec.label.workload,
            node: NO_NODE,
            index: spec.label.index,
            commands: spec.first_command % NO_COMMAND,
            command: NO_COMMAND,
            since: cx.now,
            alone: Span::ZERO,
            session: S::default(),
        };
        let life = AlignedLife(Life::new(spec.cpu, spec.memory, cx.now));
        let id = match self.free.pop() {
            Some(slot) => {
                let generation = self.rows[slot as usize].generation.wrapping_add(1);
                row.generation = generation;
                (self.rows[slot as usize], self.lives[slot as usize]) = (row, life);
                SandboxId { slot, generation }
            }
            None => {
                self.rows.push(row);
                self.lives.push(life);
                SandboxId { slot: self.rows.len() as u32 - 1, generation: 0 }
            }
        };
        match self.pool_of(id) {
            Some(pool) => self.count_member(id, pool, State::Ended, cx),
            None => cx.record(Fact::Arrived(self.subject(id))),
        }
        id
    }

    /// Moves a sandbox to its next state.
    #[inline(always)]
    pub fn transition(&mut self, id: SandboxId, to: State, cx: &mut Context<'_, impl World>) {
        self.transition_from(id, self.row(id).state, to, cx);
    }

    /// Changes a sandbox's state, which nothing else does. A caller that passes two constants lets
    /// the compiler drop the branches of all other states.
    #[inline(always)]
    pub fn transition_from(
        &mut self,
        id: SandboxId,
        from: State,
        to: State,
        cx: &mut Context<'_, impl World>,
    ) {
        let (row, life) = (&mut self.rows[id.slot as usize], &mut self.lives[id.slot as usize].0);
        debug_assert_eq!(row.state, from);
        row.state = to;
        if to == State::Ended {
            row.flags -= Flags::HAS_CLIENT;
        }
        life.mark(from, to, cx.now);
        // No member of a pool runs commands, so the transitions of a command skip this test.
        match row.pool(self.first_pool).filter(|_| to != State::Running && from != State::Running) {
            Some(pool) => self.count_member(id, pool, from, cx),
            None => {
                self.alive += u64::from(to == State::Admitted);
                self.alive -= u64::from(to == State::Ended && from.is_alive());
                cx.record(Fact::Moved { sandbox: row.subject(id, life), from, to });
            }
        }
        if to == State::Ended {
            self.free.push(id.slot);
        }
    }

    /// Returns `Ended` for a stale or unknown id. The other methods require a current id.
    #[inline(always)]
    pub fn state(&self, id: SandboxId) -> State {
        match self.rows.get(id.slot as usize) {
            Some(row) if row.generation == id.generation => row.state,
            _ => State::Ended,
        }
    }

    /// Returns `None` for a sandbox that has ended, or for a pool's member, which has no client.
    #[inline(always)]
    pub fn view(&mut self, id: SandboxId) -> Option<SandboxView<'_, S>> {
        let row = self.rows.get_mut(id.slot as usize)?;
        (row.generation == id.generation && row.flags.contains(Flags::HAS_CLIENT)).then(|| {
            SandboxView {
                label: row.label(),
                state: row.state,
                commands: row.commands,
                session: &mut row.session,
            }
        })
    }

    #[inline(always)]
    pub fn label(&self, id: SandboxId) -> Label {
        self.row(id).label()
    }

    /// Returns the sandbox's node. The value means nothing while the sandbox is queued.
    #[inline(always)]
    pub fn node(&self, id: SandboxId) -> NodeId {
        self.row(id).node
    }

    #[inline(always)]
    pub fn threads(&self, id: SandboxId) -> u16 {
        self.row(id).threads
    }

    #[inline(always)]
    pub fn life(&self, id: SandboxId) -> &Life {
        &self.lives[id.slot as usize].0
    }

    #[inline(always)]
    pub fn subject(&self, id: SandboxId) -> Subject<'_> {
        self.row(id).subject(id, self.life(id))
    }

    /// The pool that the sandbox is a member of, if any.
    #[inline(always)]
    pub fn pool_of(&self, id: SandboxId) -> Option<PoolId> {
        self.row(id).pool(self.first_pool)
    }

    #[inline(always)]
    pub fn flags(&mut self, id: SandboxId) -> &mut Flags {
        &mut self.row_mut(id).flags
    }

    /// The state of a sandbox whose id is known to be current.
    #[inline(always)]
    pub fn current_state(&self, id: SandboxId) -> State {
        self.row(id).state
    }

    /// Returns when the sandbox became idle, or `None` if it has an open command.
    #[inline(always)]
    pub fn idle_since(&self, id: SandboxId) -> Option<Time> {
        let row = self.row(id);
        (row.command == NO_COMMAND).then_some(row.since)
    }

    /// Sets when a sandbox became idle, unless it has an open command.
    #[inline(always)]
    pub fn set_idle_since(&mut self, id: SandboxId, since: Time) {
        if self.row(id).command == NO_COMMAND {
            self.row_mut(id).since = since;
        }
    }

    #[inline]
    pub fn set_node(&mut self, id: SandboxId, node: NodeId) {
        self.row_mut(id).node = node;
        if self.by_node.is_some() {
            self.index_by_node(id);
        }
    }

    /// Says how the sandbox will be counted when it ends.
    #[inline]
    pub fn set_outcome(&mut self, id: SandboxId, outcome: Outcome) {
        self.lives[id.slot as usize].0.outcome = outcome;
    }

    /// Gives a sandbox the node and the reservation of the member that it leases, and counts that use.
    pub fn lease(&mut self, id: SandboxId, member: SandboxId) {
        let Life { cpu, memory, .. } = *self.life(member);
        self.set_node(id, self.node(member));
        let (row, life) = (&mut self.rows[id.slot as usize], &mut self.lives[id.slot as usize].0);
        (row.threads, life.cpu, life.memory) = (cpu.threads(), cpu, memory);
        self.row_mut(member).commands = self.row(member).commands.saturating_add(1);
    }

    /// How often a member has been leased.
    pub fn uses(&self, member: SandboxId) -> u64 {
        self.row(member).commands.into()
    }

    /// Gives a new command its number, and keeps it until [`Self::close_command`].
    #[inline(always)]
    pub fn open_command(&mut self, id: SandboxId, issued: Time, alone: Span) -> CommandId {
        let row = self.row_mut(id);
        let number = row.commands;
        row.commands = if number == NO_COMMAND - 1 { 0 } else { number + 1 };
        if row.command == NO_COMMAND {
            (row.command, row.since, row.alone) = (number, issued, alone);
        } else {
            self.push_overflow(id, OpenCommand { number, issued, alone });
        }
        CommandId { sandbox: id, number }
    }

    /// Removes and returns a command, or returns `None` if it is not open.
    #[inline(always)]
    pub fn close_command(&mut self, command: CommandId) -> Option<OpenCommand> {
        let row = self.row_mut(command.sandbox);
        let in_row = row.open_command().filter(|open| open.number == command.number);
        if in_row.is_some() {
            row.command = NO_COMMAND;
        }
        if row.flags.contains(Flags::OVERFLOWS) {
            let taken = self.take_overflow(command);
            return in_row.or(taken);
        }
        in_row
    }

    /// The sandbox's open commands, the oldest first.
    pub fn commands(&self, id: SandboxId) -> impl Iterator<Item = CommandId> {
        let overflows = self.row(id).flags.contains(Flags::OVERFLOWS);
        let others = overflows.then(|| &self.overflow[&id]).into_iter().flatten().copied();
        let all = self.row(id).open_command().into_iter().chain(others);
        all.map(move |open| CommandId { sandbox: id, number: open.number })
    }

    pub fn open_commands(&self, id: SandboxId) -> usize {
        usize::from(self.row(id).command != NO_COMMAND)
            + self.overflow.get(&id).map_or(0, VecDeque::len)
    }

    /// How many of a pool's members are in any of these states.
    pub fn members(&self, pool: PoolId, states: &[State]) -> u64 {
        states.iter().map(|state| self.members[pool.index()][*state as usize]).sum()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.free.len() == self.rows.len()
    }

    #[inline]
    pub fn has_only_members(&self) -> bool {
        self.free.len() + self.open_members == self.rows.len()
    }

    /// Whether any client's sandbox is on a node.
    pub fn has_any_alive(&self) -> bool {
        self.alive > 0
    }

    pub fn sandbox_counts(&self) -> SandboxCounts {
        let open = (self.rows.len() - self.free.len()) as u64;
        let queued = open - self.alive - self.open_members as u64;
        SandboxCounts { open, queued, peak: self.rows.len() as u64 }
    }

    /// Iterates over the sandboxes that have not ended, in an arbitrary order.
    pub fn iter(&self) -> impl Iterator<Item = SandboxId> {
        let open = (0..).zip(&self.rows).filter(|(_, row)| row.state != State::Ended);
        open.map(|(slot, row)| SandboxId { slot, generation: row.generation })
    }

    /// The sandboxes of the workloads that `pick` accepts, in order of label.
    pub fn select(&self, pick: impl Fn(WorkloadId) -> bool) -> Vec<SandboxId> {
        self.sorted(self.iter().filter(|id| pick(self.row(*id).workload)))
    }

    /// The sandboxes of these workloads, in order of label.
    pub fn of_workloads(&self, workloads: &[WorkloadId]) -> Vec<SandboxId> {
        let workloads: BTreeSet<_> = workloads.iter().collect();
        self.select(|workload| workloads.contains(&workload))
    }

    /// The sandboxes on these nodes, in order of label.
    pub fn on_nodes(&mut self, nodes: &[NodeId]) -> Vec<SandboxId> {
        if self.by_node.is_none() {
            let bound: Vec<_> = self.iter().filter(|id| self.node(*id) != NO_NODE).collect();
            bound.into_iter().for_each(|id| self.index_by_node(id));
        }
        let ids = nodes.iter().filter_map(|node| self.by_node.as_ref()?.get(node)).flatten();
        self.sorted(ids.copied().filter(|id| self.state(*id) != State::Ended))
    }

    #[inline(always)]
    pub fn prefetch_row(&self, id: SandboxId) {
        prefetch(self.rows.as_ptr().wrapping_add(id.slot as usize));
    }

    #[inline(always)]
    pub fn prefetch_life(&self, id: SandboxId) {
        prefetch(self.lives.as_ptr().wrapping_add(id.slot as usize));
    }

    /// Returns the session, the state and the count of commands of whatever is in a slot.
    #[inline(always)]
    pub fn glance(&self, id: SandboxId) -> Option<(&S, State, u32)> {
        self.rows.get(id.slot as usize).map(|row| (&row.session, row.state, row.commands))
    }

    /// Returns the slot that the next sandbox will get, unless the table grows for it.
    #[inline]
    pub fn next_free(&self) -> Option<SandboxId> {
        self.free.last().map(|&slot| SandboxId { slot, generation: 0 })
    }

    #[inline(always)]
    fn row(&self, id: SandboxId) -> &Row<S> {
        &self.rows[id.slot as usize]
    }

    #[inline(always)]
    fn row_mut(&mut self, id: SandboxId) -> &mut Row<S> {
        &mut self.rows[id.slot as usize]
    }

    fn sorted(&self, ids: impl Iterator<Item = SandboxId>) -> Vec<SandboxId> {
        // A run's end sorts all its sandboxes, at what may be the peak of its memory.
        let key = |id: SandboxId| (self.row(id).workload, self.row(id).index, id.slot);
        let mut labelled: Vec<_> = ids.map(key).collect();
        labelled.sort_unstable();
        let id = |slot: u32| SandboxId { slot, generation: self.rows[slot as usize].generation };
        labelled.into_iter().map(|(.., slot)| id(slot)).collect()
    }

    #[inline(never)]
    fn index_by_node(&mut self, id: SandboxId) {
        let ids = self
            .by_node
            .get_or_insert_default()
            .entry(self.rows[id.slot as usize].node)
            .or_default();
        if ids.len() == ids.capacity() {
            ids.retain(|id| {
                let row = &self.rows[id.slot as usize];
                row.generation == id.generation && row.state != State::Ended
            });
            ids.reserve(ids.len());
        }
        ids.push(id);
    }

    #[cold]
    fn push_overflow(&mut self, id: SandboxId, command: OpenCommand) {
        self.row_mut(id).flags |= Flags::OVERFLOWS;
        self.overflow.entry(id).or_default().push_back(command);
    }

    /// Takes the command out of the overflow if it is there, and fills the row if that is free.
    #[cold]
    fn take_overflow(&mut self, command: CommandId) -> Option<OpenCommand> {
        let row = &mut self.rows[command.sandbox.slot as usize];
        let others = self.overflow.get_mut(&command.sandbox)?;
        // Numbers wrap around, so they are compared by their distance from the oldest.
        let oldest = others.front()?.number;
        let position = others.binary_search_by_key(&command.number.wrapping_sub(oldest), |open| {
            open.number.wrapping_sub(oldest)
        });
        let taken = position.ok().and_then(|at| others.remove(at));
        if row.command == NO_COMMAND {
            let OpenCommand { number, issued, alone } = others.pop_front()?;
            (row.command, row.since, row.alone) = (number, issued, alone);
        }
        if others.is_empty() {
            self.overflow.remove(&command.sandbox);
            row.flags -= Flags::OVERFLOWS;
        }
        taken
    }

    #[inline(never)]
    fn count_member(
        &mut self,
        id: SandboxId,
        pool: PoolId,
        from: State,
        cx: &mut Context<'_, impl World>,
    ) {
        let to = self.row(id).state;
        let counts = &mut self.members[pool.index()];
        counts[from as usize] = counts[from as usize].wrapping_sub(1);
        counts[to as usize] = counts[to as usize].wrapping_add(1);
        self.open_members =
            self.open_members + usize::from(from == State::Ended) - usize::from(to == State::Ended);
        cx.record(Fact::Member { member: self.subject(id), from, to });
    }
}

impl<S> Row<S> {
    #[inline(always)]
    fn label(&self) -> Label {
        Label { workload: self.workload, index: self.index }
    }

    #[inline(always)]
    fn pool(&self, first_pool: u32) -> Option<PoolId> {
        self.workload.0.checked_sub(first_pool).map(PoolId)
    }

    #[inline(always)]
    fn open_command(&self) -> Option<OpenCommand> {
        let Self { command: number, since: issued, alone, .. } = *self;
        (number != NO_COMMAND).then_some(OpenCommand { number, issued, alone })
    }

    #[inline(always)]
    fn subject<'a>(&self, id: SandboxId, life: &'a Life) -> Subject<'a> {
        let Self { workload, index, node, commands, .. } = *self;
        Subject { id, workload, index, node: (node != NO_NODE).then_some(node), commands, life }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insert(table: &mut SandboxTable<()>) -> SandboxId {
        let spec = SandboxSpec::of(Label { workload: WorkloadId(0), index: 0 });
        table.insert(&spec, Flags::empty(), &mut Context::at(0, &mut Vec::new()))
    }

    #[test]
    fn a_stale_id_does_not_find_the_next_sandbox_in_its_slot() {
        let mut table = SandboxTable::with_capacity(0, 1, 0);
        let old = insert(&mut table);
        table.transition(old, State::Ended, &mut Context::at(0, &mut Vec::new()));
        let new = insert(&mut table);
        assert_eq!(new.slot, old.slot);
        assert!(table.view(old).is_none() && table.view(new).is_some());
        assert_eq!([old, new].map(|id| table.state(id)), [State::Ended, State::Queued]);
    }

    #[test]
    fn commands_close_in_any_order_and_each_keeps_its_own_times() {
        for order in [[0, 1, 2], [2, 1, 0], [1, 0, 2], [0, 2, 1]] {
            let mut table = SandboxTable::with_capacity(0, 1, 0);
            let id = insert(&mut table);
            let commands = [0, 1, 2].map(|n| table.open_command(id, Time(10 + n), Span(20 + n)));
            for number in order {
                assert_eq!(table.idle_since(id), None);
                let (issued, alone) = (Time(10 + u64::from(number)), Span(20 + u64::from(number)));
                let command = commands[number as usize];
                assert_eq!(
                    table.close_command(command),
                    Some(OpenCommand { number, issued, alone })
                );
                assert_eq!(table.close_command(command), None);
            }
            assert!(table.idle_since(id).is_some() && table.overflow.is_empty());
        }
    }
}
