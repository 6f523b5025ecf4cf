//! The history of one sandbox. Nothing is recorded for it in advance: the run is repeated from its
//! seed or its journal, with an observer that follows that sandbox.

mod placement;
mod slowest;

use sandtable_model::facts::{Fact, Observer, Subject};
use sandtable_model::ids::WorkloadId;
use sandtable_model::lifecycle::{Reason, State};
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use serde::Serialize;

pub use placement::{Attempt, NodeVerdict, Verdict};
pub use slowest::{Measure, Slowest};

use crate::folder::Names;

#[derive(Default, Serialize)]
pub struct History {
    format: u32,
    pub sandbox: String,
    pub workload: String,
    pub cpu: f64,
    pub memory_bytes: u64,
    pub node: Option<String>,
    /// The outcome is empty if the sandbox never arrived.
    pub outcome: &'static str,
    pub reason: Option<Reason>,
    pub arrival_s: f64,
    pub time_to_ready_s: Option<f64>,
    pub ended_s: f64,
    pub spent_s: TimeByState,
    /// How many sandboxes were ahead of this one, if it joined the queue.
    pub queued_behind: Option<u64>,
    /// The intervals of its life, in order and without gaps.
    pub timeline: Vec<Interval>,
    /// How many later intervals of a very long life are left out.
    pub timeline_left_out: u64,
    /// The first attempt to place the sandbox, and each attempt that chose a node.
    pub placements: Vec<Attempt>,
    /// How many attempts there were in all.
    pub tries: u64,
    /// The nodes that were chosen and never answered.
    pub unanswered: Vec<String>,
}

/// The seconds that the sandbox spent in each state.
#[derive(Default, Serialize)]
pub struct TimeByState {
    pub queue: f64,
    pub start_slot: f64,
    pub create: f64,
    pub idle: f64,
    pub commands: f64,
    pub paused: f64,
    pub fork: f64,
    pub stop: f64,
}

#[derive(Serialize)]
pub struct Interval {
    pub start_s: f64,
    pub length_s: f64,
    pub state: &'static str,
    #[serde(flatten)]
    pub detail: Option<Detail>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Detail {
    /// `lost_s` is the wait for other sandboxes at the cores and the lock, if the world can tell.
    Create {
        #[serde(skip_serializing_if = "Option::is_none")]
        swap_s: Option<f64>,
        image_s: f64,
        cpu_s: f64,
        lock_s: f64,
        wait_s: f64,
        lost_s: Option<f64>,
    },
    Command {
        number: u64,
        alone_s: f64,
        finished: bool,
    },
}

/// Follows one sandbox through a run.
pub struct HistoryRecorder<'a> {
    scenario: &'a Scenario,
    names: &'a Names,
    whom: (WorkloadId, u64),
    since: Time,
    /// Holds a command that has ended until the change of state that follows closes its interval.
    command: Option<Detail>,
    pub history: History,
}

const MOST_INTERVALS: usize = 200_000;
const MOST_ATTEMPTS: usize = 16;

impl<'a> HistoryRecorder<'a> {
    pub fn new(scenario: &'a Scenario, names: &'a Names, whom: (WorkloadId, u64)) -> Self {
        let history = History { format: 1, ..History::default() };
        Self { scenario, names, whom, since: Time::ZERO, command: None, history }
    }

    #[cold]
    fn follow(&mut self, now: Time, sandbox: Subject<'_>, fact: Fact<'_>) {
        let (history, life) = (&mut self.history, sandbox.life);
        match fact {
            Fact::Arrived(_) => {
                history.sandbox = self.names.sandbox(sandbox.workload, sandbox.index);
                history
                    .workload
                    .clone_from(&self.scenario.workloads[sandbox.workload.index()].name);
                (history.cpu, history.memory_bytes) = (life.cpu.count(), life.memory.0);
                (history.arrival_s, self.since) = (now.seconds(), now);
            }
            Fact::Unanswered { node, .. } => {
                history.placements.last_mut().into_iter().for_each(Attempt::went_unanswered);
                if history.unanswered.len() < MOST_ATTEMPTS {
                    history.unanswered.push(self.names.node(node).into());
                }
            }
            Fact::Queued { ahead, .. } => history.queued_behind = Some(ahead),
            Fact::Scored { sight, chosen, .. } => {
                history.tries += 1;
                if history.tries == 1 || chosen.is_some() {
                    // The last attempt placed the sandbox, so it is always kept.
                    history.placements.truncate(MOST_ATTEMPTS - 1);
                    history.placements.push(Attempt::new(
                        self.scenario,
                        self.names,
                        now,
                        sandbox,
                        sight,
                        chosen,
                    ));
                }
            }
            Fact::Command { number, alone, finished, .. } => {
                self.command = Some(Detail::Command {
                    number: u64::from(number) + 1,
                    alone_s: alone.seconds(),
                    finished,
                });
            }
            Fact::Created { swap, image, phases, .. } => {
                history.time_to_ready_s = Some((now - life.arrival).seconds());
                let [cpu_s, lock_s, wait_s] =
                    [phases.cpu, phases.lock, phases.wait].map(|span| span.seconds());
                let lost_s = phases.contention.map(|[cores, turns]| (cores + turns).seconds());
                if let Some(create) = history.timeline.last_mut() {
                    create.detail = Some(Detail::Create {
                        swap_s: (swap.0 > 0).then(|| swap.seconds()),
                        image_s: image.seconds(),
                        cpu_s,
                        lock_s,
                        wait_s,
                        lost_s,
                    });
                }
            }
            Fact::Moved { from, .. } => self.close_interval(now, sandbox, from),
            _ => {}
        }
    }

    fn close_interval(&mut self, now: Time, sandbox: Subject<'_>, state: State) {
        let (history, start) = (&mut self.history, std::mem::replace(&mut self.since, now));
        let (name, spent) = match state {
            State::Queued => ("queue", &mut history.spent_s.queue),
            State::Admitted => ("start slot", &mut history.spent_s.start_slot),
            State::Creating => ("create", &mut history.spent_s.create),
            State::Ready => ("idle", &mut history.spent_s.idle),
            State::Running => ("command", &mut history.spent_s.commands),
            State::Paused => ("paused", &mut history.spent_s.paused),
            State::Forking => ("fork", &mut history.spent_s.fork),
            State::Lent | State::Resetting | State::Stopping | State::Ended => {
                ("stop", &mut history.spent_s.stop)
            }
        };
        let (start_s, length_s, detail) =
            (start.seconds(), (now - start).seconds(), self.command.take());
        *spent += length_s;
        if history.timeline.len() == MOST_INTERVALS {
            history.timeline_left_out += 1;
        } else if now > start || !matches!(state, State::Queued | State::Admitted | State::Ready) {
            history.timeline.push(Interval { start_s, length_s, state: name, detail });
        }
        history.node = sandbox.node.map(|node| self.names.node(node).into());
        let outcome = sandbox.life.outcome;
        (history.outcome, history.reason, history.ended_s) =
            (outcome.name(), outcome.reason(), now.seconds());
    }
}

impl Observer for HistoryRecorder<'_> {
    #[inline(always)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        if let Some(sandbox) =
            fact.subject().filter(|sandbox| (sandbox.workload, sandbox.index) == self.whom)
        {
            self.follow(now, sandbox, fact);
        }
    }
}
