//! Where storage and memory enter a sandbox's life: before its create, each command and its stop.

use std::collections::VecDeque;

use super::Platform;
use super::memory::Memory;
use super::storage::{Next, Storage};
use crate::edge::{Command, Completion, SandboxId, Task, World};
use crate::lifecycle::{Outcome, Reason, State};
use crate::model::Turn;
use crate::resources::{Needs, Portion};
use crate::scenario::{NodeId, Scenario, WorkloadId};

pub(super) struct Provision {
    /// Whether any workload uses either. If none does, creates, commands and stops do not come here.
    pub is_used: bool,
    pub storage: Storage,
    pub memory: Memory,
    /// Creates that are to begin. A kill frees a start slot, whose next holder may be killed in turn,
    /// and that must not nest.
    starting: VecDeque<SandboxId>,
}

/// A sandbox on a node, as storage and memory need to know it.
#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub id: SandboxId,
    pub state: State,
    pub node: NodeId,
    pub workload: WorkloadId,
    pub index: u64,
}

impl Provision {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            is_used: scenario.all_workloads().any(|workload| workload.has_appetite(scenario)),
            storage: Storage::new(scenario),
            memory: Memory::new(scenario),
            starting: VecDeque::new(),
        }
    }

    pub fn arrived(&mut self, id: SandboxId, needs: Needs) {
        self.storage.arrived(id, needs);
        self.memory.arrived(id, needs);
    }
}

impl<S: Default> Platform<S> {
    /// As [`Platform::exec`], for a command that first touches memory, reads and writes.
    pub fn exec_with(
        &mut self,
        id: SandboxId,
        command: Command,
        portion: Portion,
        turn: &mut Turn<'_, impl World>,
    ) {
        let command = self.begin_command(id, command, turn);
        let who = self.waiter(id);
        self.provision.memory.touch(who, portion, || self.sandboxes.life(id).memory, turn);
        self.relieve(who.node, turn);
        if self.sandboxes[id].state != State::Running {
            return;
        }
        let (can_run, paged) = self.provision.storage.read(who, command, portion, turn.world);
        if paged > 0 {
            self.provision.memory.page(who.node, paged as i64, turn.world);
        }
        if can_run {
            self.go_on(id, Next::Exec(command), turn);
        }
        self.report_caches(turn);
    }

    /// Whether the sandbox's commands may still read, write or touch anything. Most soon cannot, and
    /// then cost no more than plain ones.
    #[inline]
    pub fn is_hungry(&self, id: SandboxId) -> bool {
        let Provision { is_used, storage, memory, .. } = &self.provision;
        *is_used
            && self.serves(id)
            && (storage.is_hungry(self.waiter(id)) || memory.is_hungry(self.sandboxes[id].workload))
    }

    pub fn reclaim(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        if self.serves(id) {
            self.provision.memory.reclaim(self.waiter(id), turn);
        }
    }

    /// Gives a sandbox that has its start slot its memory and its image, and then creates it.
    #[inline(never)]
    pub(super) fn provide(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        self.provision.starting.push_back(id);
        if self.provision.starting.len() > 1 {
            return;
        }
        while let Some(&id) = self.provision.starting.front() {
            let who = self.waiter(id);
            // A request may have gone down with its member meanwhile.
            if who.state == State::Creating {
                self.provision.memory.create(who, turn.world);
                self.relieve(who.node, turn);
            }
            if self.sandboxes[id].state == State::Creating {
                if !self.is_plain {
                    self.fetch_snapshot(id, turn);
                }
                match self.provision.storage.load(who, turn.world) {
                    Ok(true) => self.go_on(id, Next::Create, turn),
                    Ok(false) => {}
                    Err(reason) => self.begin_stop(id, reason.outcome(), turn),
                }
            }
            self.provision.starting.pop_front();
        }
        self.report_caches(turn);
    }

    /// Packs a sandbox that has begun to stop, if it is to be, and then stops it.
    #[inline(never)]
    pub(super) fn wind_down(
        &mut self,
        id: SandboxId,
        outcome: Outcome,
        turn: &mut Turn<'_, impl World>,
    ) {
        let who = self.waiter(id);
        if self.provision.memory.has_scratch {
            self.provision.memory.untouch(who, turn.world);
        }
        // All that it holds is taken back as soon as its stop is over.
        self.provision.memory.prefetch(id);
        self.provision.storage.prefetch_top(id);
        if self.provision.storage.pack(who, outcome == Outcome::Completed, turn.world) {
            self.go_on(id, Next::Stop, turn);
        }
    }

    /// Takes back all that a sandbox which is ending holds.
    #[inline(never)]
    pub(super) fn take_back(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let who = self.waiter(id);
        if who.state.is_alive() {
            self.provision.memory.release(who, turn.world);
            let unpaged = self.provision.storage.release(who, turn.world);
            self.provision.memory.page(who.node, -(unpaged as i64), turn.world);
            self.report_caches(turn);
        }
    }

    #[inline(never)]
    pub(super) fn transfer_ended(
        &mut self,
        completion: Completion,
        turn: &mut Turn<'_, impl World>,
    ) {
        let Completion { op, failure, .. } = completion;
        let Some((node, waiters)) =
            self.provision.storage.complete(op.sandbox, failure.is_none(), turn.world)
        else {
            return;
        };
        if !self.is_plain && self.swap_ended(completion, turn) {
            return;
        }
        for (id, state) in waiters {
            let now = match self.sandboxes.state(id) {
                State::Paused => self.pauses.state_before(id),
                now => now,
            };
            if now != state {
                continue;
            }
            match failure {
                Some(reason) if state != State::Stopping => {
                    self.begin_stop(id, reason.outcome(), turn)
                }
                _ => {
                    // Its layer was the point of its work.
                    failure.inspect(|reason| self.sandboxes.settle(id, reason.outcome()));
                    if let Some(next) = self.provision.storage.served(id, node, turn.world) {
                        self.go_on(id, next, turn);
                    }
                }
            }
        }
        self.report_caches(turn);
    }

    pub(super) fn waiter(&self, id: SandboxId) -> Waiter {
        let sandbox = &self.sandboxes[id];
        Waiter {
            id,
            state: sandbox.state,
            node: sandbox.node,
            workload: sandbox.workload,
            index: sandbox.index,
        }
    }

    #[inline(never)]
    fn go_on(&mut self, id: SandboxId, next: Next, turn: &mut Turn<'_, impl World>) {
        let task = match next {
            Next::Unpack if !self.provision.storage.unpack(self.waiter(id), turn.world) => return,
            Next::Unpack | Next::Create => return self.start_create(id, turn),
            Next::Exec(command) => Task::Exec { step: self.sandboxes[id].commands - 1, command },
            Next::Stop => self.stop_task(id),
        };
        match self.sandboxes[id].state {
            State::Paused => self.pauses.keep_command(id, task),
            _ => self.start(id, task, turn),
        }
    }

    /// Kills until what the node's sandboxes hold fits in its memory.
    #[inline]
    pub(super) fn relieve(&mut self, node: NodeId, turn: &mut Turn<'_, impl World>) {
        while let Some(victim) = self.provision.memory.victim(node) {
            self.provision.memory.release(self.waiter(victim), turn.world);
            // One that was already stopping has done its work, and keeps its outcome.
            if self.sandboxes[victim].state != State::Stopping {
                self.cancel(victim, turn);
                self.begin_stop(victim, Reason::OutOfMemory.outcome(), turn);
            }
        }
    }
}
