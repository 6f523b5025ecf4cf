//! The sandboxes that have not ended and their open commands, in slots that are used again.

use std::hint::select_unpredictable;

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
    overflow: FxHashMap<SandboxId, Vec<OpenCommand>>,
    /// How many sandboxes are on a node, the members of pools aside.
    alive: u64,
    /// The workload of the first pool's members, and how many members each pool has in each state.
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
    /// When that command was issued. With none, since when the sandbox has been idle.
    since: Time,
    /// How long that command would take alone.
    alone: Span,
    session: S,
}

/// What is needed only a few times in a life takes a second cache line.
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
pub struct Census {
    /// Those that are alive or queued.
    pub open: u64,
    pub queued: u64,
    /// The most that were open at once.
    pub peak: u64,
}

const NO_NODE: NodeId = NodeId(u32::MAX);
const NO_COMMAND: u32 = u32::MAX;
/// Aligned rows are copied whenever they outgrow their room, and room that is never touched is free.
const FIRST_CAPACITY: u64 = 1 << 19;

const _: () = assert!(size_of::<Row<[u64; 2]>>() == 64 && size_of::<AlignedLife>() == 64);

impl<S: Default> SandboxTable<S> {
    pub fn new(scenario: &Scenario) -> Self {
        let counts = scenario.workloads.iter().map(|workload| workload.count.unwrap_or(u64::MAX));
        let capacity = counts.fold(0, u64::saturating_add).min(FIRST_CAPACITY) as usize;
        Self::with_capacity(capacity, scenario.workloads.len() as u32, scenario.pools.len())
    }

    fn with_capacity(capacity: usize, first_pool: u32, pools: usize) -> Self {
        Self {
            rows: Vec::with_capacity(capacity),
            lives: Vec::with_capacity(capacity),
            free: Vec::new(),
            overflow: FxHashMap::default(),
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

    /// The one place where a sandbox's state changes. With both states known to the compiler, it
    /// drops all that does not concern them.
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
        // No member of a pool runs a command, so a command is spared the question.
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

    /// A stale or unknown id gives `Ended`. The other methods trust that their id is current.
    #[inline(always)]
    pub fn state(&self, id: SandboxId) -> State {
        match self.rows.get(id.slot as usize) {
            Some(row) if row.generation == id.generation => row.state,
            _ => State::Ended,
        }
    }

    /// The sandbox, unless it has ended or is a pool's member, which belongs to no client.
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

    /// Meaningless while the sandbox is queued.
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

    /// Since when the sandbox has been idle, unless it has an open command.
    #[inline(always)]
    pub fn idle_since(&self, id: SandboxId) -> Option<Time> {
        let row = self.row(id);
        (row.command == NO_COMMAND).then_some(row.since)
    }

    /// Does nothing to a sandbox that has an open command.
    #[inline(always)]
    pub fn set_idle_since(&mut self, id: SandboxId, since: Time) {
        if self.row(id).command == NO_COMMAND {
            self.row_mut(id).since = since;
        }
    }

    #[inline]
    pub fn set_node(&mut self, id: SandboxId, node: NodeId) {
        self.row_mut(id).node = node;
    }

    /// Says how the sandbox will be counted when it ends.
    #[inline]
    pub fn set_outcome(&mut self, id: SandboxId, outcome: Outcome) {
        self.lives[id.slot as usize].0.outcome = outcome;
    }

    /// Gives a sandbox the node and the reservation of the member that it leases, and counts that use.
    pub fn lease(&mut self, id: SandboxId, member: SandboxId) {
        let (node, Life { cpu, memory, .. }) = (self.node(member), *self.life(member));
        let (row, life) = (&mut self.rows[id.slot as usize], &mut self.lives[id.slot as usize].0);
        (row.node, row.threads, life.cpu, life.memory) = (node, cpu.threads(), cpu, memory);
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

    /// Takes a command out, unless it is not open.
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

    pub fn census(&self) -> Census {
        let open = (self.rows.len() - self.free.len()) as u64;
        let queued = open - self.alive - self.open_members as u64;
        Census { open, queued, peak: self.rows.len() as u64 }
    }

    /// The sandboxes that have not ended, in no order that means anything.
    pub fn iter(&self) -> impl Iterator<Item = SandboxId> {
        let open = (0..).zip(&self.rows).filter(|(_, row)| row.state != State::Ended);
        open.map(|(slot, row)| SandboxId { slot, generation: row.generation })
    }

    /// The sandboxes that `pick` takes by their workload and their node, in order of label.
    pub fn select(&self, pick: impl Fn(WorkloadId, NodeId) -> bool) -> Vec<SandboxId> {
        let picked = self.iter().filter(|id| pick(self.row(*id).workload, self.node(*id)));
        let mut picked: Vec<_> = picked.map(|id| (self.label(id), id)).collect();
        picked.sort_unstable();
        picked.into_iter().map(|(_, id)| id).collect()
    }

    #[inline]
    pub fn prefetch_rows(&self, ids: impl Iterator<Item = SandboxId>) {
        let rows = self.rows.as_ptr();
        ids.for_each(|id| prefetch(rows.wrapping_add(id.slot as usize)));
    }

    /// A sandbox's life is needed up to the end of its first command, and from that of its last.
    #[inline(always)]
    pub fn prefetch_lives(
        &self,
        ids: impl Iterator<Item = SandboxId>,
        may_end: impl Fn(&S, u32) -> bool,
    ) {
        let (rows, lives) = (&self.rows[..], self.lives.as_ptr());
        for slot in ids.map(|id| id.slot as usize) {
            let Some(row) = rows.get(slot) else { continue };
            let is_at_an_end = (row.commands <= 1) | may_end(&row.session, row.commands);
            let is_needed = is_at_an_end & (row.state != State::Ready);
            prefetch(lives.wrapping_add(select_unpredictable(is_needed, slot, 0)));
        }
    }

    #[inline(always)]
    fn row(&self, id: SandboxId) -> &Row<S> {
        &self.rows[id.slot as usize]
    }

    #[inline(always)]
    fn row_mut(&mut self, id: SandboxId) -> &mut Row<S> {
        &mut self.rows[id.slot as usize]
    }

    #[cold]
    fn push_overflow(&mut self, id: SandboxId, command: OpenCommand) {
        self.row_mut(id).flags |= Flags::OVERFLOWS;
        self.overflow.entry(id).or_default().push(command);
    }

    /// Takes the command out of the overflow if it is there, and fills the row if that is free.
    #[cold]
    fn take_overflow(&mut self, command: CommandId) -> Option<OpenCommand> {
        let row = &mut self.rows[command.sandbox.slot as usize];
        let others = self.overflow.get_mut(&command.sandbox)?;
        let position = others.iter().position(|open| open.number == command.number);
        let taken = position.map(|at| others.remove(at));
        if row.command == NO_COMMAND {
            let OpenCommand { number, issued, alone } = others.remove(0);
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
