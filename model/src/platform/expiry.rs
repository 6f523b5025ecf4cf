//! The platform's two deadlines: `ttl` and `idle_timeout`.

use super::{Platform, Request};
use crate::edge::{SandboxId, Timer, TimerKind, World};
use crate::lifecycle::{Reason, State};
use crate::model::Turn;
use crate::units::Span;

/// A sandbox has at most one idle timer, however many commands it runs. One that comes early, since
/// there was a command meanwhile, is set again for the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IdleWatch {
    /// It has no `idle_timeout`.
    Never,
    Unset,
    Set,
}

#[derive(Default)]
pub(super) struct Deadlines {
    ttl: Option<Span>,
    idle_timeout: Span,
}

impl<S: Default> Platform<S> {
    pub fn ttl_passed(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        if self.serves(id) {
            self.abandon(id, Reason::Ttl, turn);
        }
    }

    pub fn idle_passed(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        if !self.serves(id) {
            return;
        }
        self.sandboxes[id].idle = IdleWatch::Unset;
        let sandbox = &self.sandboxes[id];
        if matches!(sandbox.state, State::Running | State::Forking) {
            return;
        }
        if self.active_since(id) + self.deadlines[id].idle_timeout <= turn.now {
            self.begin_stop(id, Reason::Idle.outcome(), turn);
        } else {
            self.watch_idleness(id, turn);
        }
    }

    #[inline]
    pub(super) fn set_deadlines(&mut self, id: SandboxId, request: Request) {
        let Request { ttl, idle_timeout, .. } = request;
        // The slot's last tenant may have had some.
        if ttl.or(idle_timeout).is_some() || self.deadlines.get(id).is_some() {
            *self.deadlines.fresh(id) =
                Deadlines { ttl, idle_timeout: idle_timeout.unwrap_or_default() };
        }
    }

    pub(super) fn watch_ttl(&self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        if let Some(ttl) = self.deadlines.get(id).and_then(|deadlines| deadlines.ttl) {
            turn.world.wake(turn.now + ttl, Timer { kind: TimerKind::Ttl, sandbox: id });
        }
    }

    #[inline(always)]
    pub(super) fn watch_idleness(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        let sandbox = &mut self.sandboxes[id];
        if sandbox.idle == IdleWatch::Unset {
            sandbox.idle = IdleWatch::Set;
            let at = self.active_since(id) + self.deadlines[id].idle_timeout;
            turn.world.wake(at, Timer { kind: TimerKind::Idle, sandbox: id });
        }
    }
}
