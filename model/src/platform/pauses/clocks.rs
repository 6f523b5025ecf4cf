//! A paused sandbox's clocks. Only a preemption stops them.
//!
//! No timer is ever taken back: one that comes during a pause is kept, and one that comes too early
//! because of a pause is set again.

use super::{Kept, Pause, Step};
use crate::edge::{OpId, OpKind, SandboxId, Task, Timer, TimerKind, World};
use crate::facts::Fact;
use crate::lifecycle::State;
use crate::model::Turn;
use crate::platform::{Notice, Platform};
use crate::units::{Span, Time};

/// Tells one stay in a state from the next.
pub(super) type Stint = (Time, u64, bool);

impl<S: Default> Platform<S> {
    /// Whether one of a sandbox's timers takes effect now.
    pub fn lets_pass(&mut self, timer: Timer, turn: &mut Turn<'_, impl World>) -> bool {
        let id = timer.sandbox;
        if !self.pauses.is_used || !self.serves(id) {
            return true;
        }
        let pause = &mut self.pauses.sandboxes[id];
        let debt =
            debt_of(timer.kind).map_or(Span::ZERO, |debt| std::mem::take(&mut pause.debts[debt]));
        if pause.frozen.is_some() {
            pause.kept.push(Kept::Timer(timer, turn.now + debt));
        } else if debt > Span::ZERO {
            turn.world.wake(turn.now + debt, timer);
        } else if timer.kind == TimerKind::Idle
            && pause.asked.is_some()
            && pause.step != Step::Awake
        {
            // It is not idle: a command waits for it to resume.
            pause.kept.push(Kept::Timer(timer, turn.now));
        } else if timer.kind != TimerKind::Think {
            return true;
        } else if pause.step == Step::Awake {
            self.pauses.woken = pause.asked.take().map(|asked| (id, asked));
            return true;
        } else {
            pause.kept.push(Kept::Timer(timer, turn.now));
            (pause.is_idle, pause.asked) = (false, Some(turn.now));
            self.steer(id, turn);
        }
        false
    }

    /// When it became ready or issued its command, by a clock that stands still with it.
    #[inline]
    pub(in crate::platform) fn active_since(&self, id: SandboxId) -> Time {
        match self.pauses.sandboxes.get(id) {
            Some(Pause { stood_still: (stint, span), .. }) if *stint == self.stint(id) => {
                stint.0 + *span
            }
            _ => self.sandboxes[id].since,
        }
    }

    /// A command's time includes the resume that it waited for.
    pub fn date_back(&mut self) {
        if let Some((id, asked)) = self.pauses.woken.take()
            && self.state(id) == State::Running
        {
            self.sandboxes[id].since = asked;
        }
    }

    /// Ends a pause: the clocks run on, and all that was kept is let go.
    pub(super) fn wake_up(&mut self, id: SandboxId, turn: &mut Turn<'_, impl World>) {
        self.shift_in_place(id, self.pauses.state_before(id), turn);
        let (who, stint) = (self.waiter(id), self.stint(id));
        let so_far = self.active_since(id) - stint.0;
        let pause = &mut self.pauses.sandboxes[id];
        turn.world.note(Fact::Upkept {
            workload: who.workload,
            task: Task::Resume,
            began: pause.turned,
        });
        let length = pause.frozen.take().map_or(Span::ZERO, |since| turn.now - since);
        let kept = std::mem::take(&mut pause.kept);
        pause.stood_still = (stint, so_far + length);
        // A client has a timer whenever its sandbox is ready and it has heard so.
        let has_heard = !kept.iter().any(|kept| matches!(kept, Kept::Notice(_)));
        let mut is_to_come = [!pause.was_running && has_heard, true];
        if pause.was_running {
            turn.world.resume(who.node, OpId { sandbox: id, kind: OpKind::Exec });
        }
        self.notices.push_back(Notice::Resumed(id, length));
        for kept in kept {
            match kept {
                Kept::Timer(timer, due) => {
                    let debt = debt_of(timer.kind).inspect(|debt| is_to_come[*debt] = false);
                    // The other kinds look at the sandbox's own clock.
                    turn.world.wake(debt.map_or(turn.now, |_| turn.now.max(due + length)), timer);
                }
                Kept::Answer(completion) => self.silence.late.push_back(completion),
                Kept::Command(task) => self.start(id, task, turn),
                Kept::Notice(notice) => self.notices.push_back(notice),
            }
        }
        let debts = self.pauses.sandboxes[id].debts.iter_mut().zip(is_to_come);
        debts.filter(|(_, is_to_come)| *is_to_come).for_each(|(debt, _)| *debt += length);
        self.watch_for_pause(id, turn);
    }

    fn stint(&self, id: SandboxId) -> Stint {
        let sandbox = &self.sandboxes[id];
        (sandbox.since, sandbox.commands, sandbox.state == State::Running)
    }
}

/// Its place in [`Pause::debts`].
fn debt_of(kind: TimerKind) -> Option<usize> {
    match kind {
        TimerKind::Think | TimerKind::Leave => Some(0),
        TimerKind::Ttl => Some(1),
        _ => None,
    }
}
