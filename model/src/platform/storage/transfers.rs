//! The actions that move bytes. They belong to a node, not to a sandbox: many may wait for one, and it
//! goes on when they are gone.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::Waiter;
use crate::action::{Action, OpId, Task, Transfer};
use crate::facts::Fact;
use crate::ids::{Label, NodeId, TransferId};
use crate::world::{Effect, World};

#[derive(Default)]
pub(super) struct Transfers {
    rows: Vec<Row>,
    free: Vec<u32>,
    /// How many more requests the store takes, and the transfers that wait for it to.
    free_requests: u32,
    line: VecDeque<u32>,
    pub unpacking: u32,
}

/// The actions that wait for a transfer. Some may have been cancelled since.
pub(in crate::platform) type Waiters = SmallVec<[OpId; 2]>;

#[derive(Clone, Copy)]
pub(super) struct IoRequest {
    pub node: NodeId,
    /// The sandbox that caused it.
    pub label: Label,
    pub transfer: Transfer,
    then: Option<Transfer>,
    /// The cache entries that it fills and that it reads from.
    pub entry: Option<u32>,
    pub source: Option<u32>,
}

struct Row {
    request: IoRequest,
    generation: u32,
    is_started: bool,
    /// Whether its node has gone down since it started, in which case it has failed.
    is_void: bool,
    waiters: Waiters,
}

impl IoRequest {
    pub fn new(who: Waiter, transfer: Transfer) -> Self {
        Self::of(who.node, who.label, transfer)
    }

    pub fn of(node: NodeId, label: Label, transfer: Transfer) -> Self {
        Self { node, label, transfer, then: None, entry: None, source: None }
    }

    pub fn then(self, transfer: Transfer) -> Self {
        Self { then: Some(transfer), ..self }
    }

    pub fn on(self, entry: u32) -> Self {
        Self { entry: Some(entry), ..self }
    }
}

impl Transfers {
    pub fn new(max_requests: Option<u32>) -> Self {
        Self { free_requests: max_requests.unwrap_or(u32::MAX), ..Self::default() }
    }

    pub fn begin(&mut self, request: IoRequest, world: &mut impl World) -> u32 {
        let number = self.free.pop().unwrap_or_else(|| {
            let (generation, is_started, is_void, waiters) = Default::default();
            self.rows.push(Row { request, generation, is_started, is_void, waiters });
            self.rows.len() as u32 - 1
        });
        self.rows[number as usize].request = request;
        if request.transfer.uses_store() && self.free_requests == 0 {
            self.line.push_back(number);
        } else {
            self.start(number, world);
        }
        number
    }

    pub fn id(&self, number: u32) -> TransferId {
        TransferId { slot: number, generation: self.rows[number as usize].generation }
    }

    pub fn node_of(&self, id: TransferId) -> Option<NodeId> {
        let row = self.rows.get(id.slot as usize)?;
        (row.is_started && row.generation == id.generation).then_some(row.request.node)
    }

    /// Makes a node's transfers void, and returns those that had not begun.
    pub fn give_up(&mut self, node: NodeId, world: &mut impl World) -> Vec<IoRequest> {
        for (slot, row) in
            (0..).zip(&mut self.rows).filter(|(_, row)| row.is_started && row.request.node == node)
        {
            row.is_void = true;
            world.apply(Effect::Cancel(node, op(slot, row.generation)));
        }
        let (dropped, line): (VecDeque<_>, _) =
            self.line.iter().partition(|number| self.rows[**number as usize].request.node == node);
        self.line = line;
        self.free.extend(&dropped);
        let drop = |number: u32| {
            let row = &mut self.rows[number as usize];
            row.waiters.clear();
            row.request
        };
        dropped.into_iter().map(drop).collect()
    }

    pub fn waiters(&mut self, number: u32) -> &mut Waiters {
        &mut self.rows[number as usize].waiters
    }

    /// Returns the request and whether it is done, unless it goes on with another transfer or was cancelled.
    pub fn complete(
        &mut self,
        id: TransferId,
        is_done: bool,
        world: &mut impl World,
    ) -> Option<(IoRequest, bool, Waiters)> {
        let row = self
            .rows
            .get_mut(id.slot as usize)
            .filter(|row| row.is_started && row.generation == id.generation)?;
        let (request, is_void) = (row.request, std::mem::take(&mut row.is_void));
        let is_done = is_done && !is_void;
        (row.is_started, row.generation) = (false, row.generation.wrapping_add(1));
        self.unpacking -= u32::from(matches!(request.transfer, Transfer::Unpack { .. }));
        if is_done {
            let IoRequest { node, transfer, .. } = request;
            world.record(Fact::Transfer { node, transfer, has_ended: true });
        } else {
            world.record(Fact::Dropped(request.transfer));
        }
        if let Some(next) = row.request.then.take().filter(|_| is_done) {
            row.request.transfer = next;
            self.start(id.slot, world);
            return None;
        }
        let waiters = std::mem::take(&mut row.waiters);
        self.free.push(id.slot);
        if request.transfer.uses_store() {
            self.free_requests += 1;
            self.line.pop_front().into_iter().for_each(|next| self.start(next, world));
        }
        Some((request, is_done, waiters))
    }

    pub fn halt(&mut self, world: &mut impl World) {
        for (slot, row) in (0..).zip(&mut self.rows).filter(|(_, row)| row.is_started) {
            row.is_started = false;
            world.apply(Effect::Cancel(row.request.node, op(slot, row.generation)));
        }
        self.unpacking = 0;
    }

    #[inline(never)]
    fn start(&mut self, number: u32, world: &mut impl World) {
        let row = &mut self.rows[number as usize];
        let IoRequest { node, label, transfer, .. } = row.request;
        row.is_started = true;
        self.free_requests -= u32::from(row.request.transfer.uses_store());
        self.unpacking += u32::from(matches!(transfer, Transfer::Unpack { .. }));
        world.record(Fact::Transfer { node, transfer, has_ended: false });
        let action = Action { label, task: Task::Transfer(transfer) };
        world.apply(Effect::Start(node, op(number, row.generation), action));
    }
}

fn op(slot: u32, generation: u32) -> OpId {
    OpId::Transfer(TransferId { slot, generation })
}
