//! A client's patience with one command: `exec_timeout`.
//!
//! A sandbox has at most one such timer, however many commands it runs. One that comes early, since
//! a later command is running by then, is set again for the rest.

use super::{Clients, Service};
use crate::edge::{SandboxId, Timer, TimerKind, World};
use crate::lifecycle::Reason;
use crate::model::Turn;

impl Clients {
    /// Sets the timer for the command that was just issued, unless an earlier one is still to come.
    #[inline(never)]
    pub(super) fn time_command(
        &self,
        sandbox: SandboxId,
        platform: &mut Service,
        turn: &mut Turn<'_, impl World>,
    ) {
        platform.date_back();
        let Some((seat, Some(issued))) = platform.occupant(sandbox) else { return };
        let Some(timeout) = self.scripts[seat.workload.index()].commands().timeout else { return };
        if issued + timeout <= turn.now {
            platform.abandon(sandbox, Reason::CommandTimeout, turn);
        } else if !std::mem::replace(&mut seat.session.is_timed, true) {
            turn.world.wake(issued + timeout, Timer { kind: TimerKind::CommandTimeout, sandbox });
        }
    }

    pub fn timeout_passed(
        &self,
        sandbox: SandboxId,
        platform: &mut Service,
        turn: &mut Turn<'_, impl World>,
    ) {
        if let Some((seat, _)) = platform.occupant(sandbox) {
            seat.session.is_timed = false;
            self.time_command(sandbox, platform, turn);
        }
    }
}
