//! What follows when an action has ended.

use super::{Notice, Platform};
use crate::edge::{Completion, OpKind, SandboxId, World};
use crate::facts::Fact;
use crate::lifecycle::State;
use crate::model::Turn;

impl<S: Default> Platform<S> {
    #[inline(always)]
    pub fn complete(&mut self, completion: Completion, turn: &mut Turn<'_, impl World>) {
        let Completion { op, phases, work, failure } = completion;
        let id = op.sandbox;
        turn.world.note(Fact::Worked(work, op));
        if self.awaited(id) != Some(op.kind) {
            return self.complete_aside(completion, turn);
        }
        match (op.kind, failure) {
            (OpKind::Exec, None) => {
                self.end_command(id, turn);
                self.notices.push_back(Notice::Answered(id));
            }
            (OpKind::Create, None) => {
                let image =
                    turn.now - self.sandboxes[id].since - phases.cpu - phases.lock - phases.wait;
                self.sandboxes.shift(id, State::Ready, turn);
                if self.is_member(id) {
                    self.free_start_slot(id, turn);
                    return self.member_booted(id, turn);
                }
                turn.world.note(Fact::Created {
                    sandbox: self.sandboxes.subject(id),
                    image,
                    phases,
                });
                self.free_start_slot(id, turn);
                self.watch_ttl(id, turn);
                self.watch_idleness(id, turn);
                if self.is_plain {
                    self.notices.push_back(Notice::Ready(id));
                } else {
                    self.let_go_of_snapshot(id, turn);
                    self.tell_unless_paused(id, Notice::Ready(id), turn);
                }
            }
            (OpKind::Create | OpKind::Exec, Some(reason)) => {
                self.begin_stop(id, reason.outcome(), turn)
            }
            // Its work is done, so a stop that fails does not change how it is counted.
            _ => self.release(id, turn),
        }
    }

    /// The command that it runs has finished.
    #[inline(always)]
    pub fn end_command(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        if self.provision.memory.has_scratch {
            self.provision.memory.untouch(self.waiter(id), turn.world);
        }
        self.sandboxes.note_command(id, true, turn);
        self.sandboxes.shift_from(id, State::Running, State::Ready, turn);
        self.watch_idleness(id, turn);
    }

    /// The action whose completion the sandbox waits for.
    #[inline]
    pub(super) fn awaited(&self, id: SandboxId) -> Option<OpKind> {
        match self.sandboxes.state(id) {
            State::Creating => Some(OpKind::Create),
            State::Running => Some(OpKind::Exec),
            State::Stopping => Some(OpKind::Stop),
            _ => None,
        }
    }

    /// For an action that the sandbox's state does not stand for, or that was cancelled.
    #[inline(never)]
    fn complete_aside(&mut self, completion: Completion, turn: &mut Turn<'_, impl World>) {
        let id = completion.op.sandbox;
        match (completion.op.kind, self.sandboxes.state(id), completion.failure) {
            (OpKind::Transfer, ..) => self.transfer_ended(completion, turn),
            (OpKind::Exec, State::Paused, _) => self.pauses.keep_answer(completion),
            (OpKind::Upkeep, State::Paused | State::Forking | State::Resetting, Some(reason)) => {
                self.abandon(id, reason, turn);
            }
            (OpKind::Upkeep, State::Paused, None) => self.pause_goes_on(id, turn),
            (OpKind::Upkeep, State::Forking, None) => self.forked(id, turn),
            (OpKind::Upkeep, State::Resetting, None) => self.member_was_reset(id, turn),
            _ => {}
        }
    }
}
