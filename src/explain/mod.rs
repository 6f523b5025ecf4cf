//! One sandbox's story. Nothing is recorded for it in advance: the run is made again from its seed,
//! or from its journal, with an eye on that sandbox.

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
pub struct Story {
    format: u32,
    pub sandbox: String,
    pub workload: String,
    pub cpu: f64,
    pub memory_bytes: u64,
    pub node: Option<String>,
    /// Empty if it never arrived.
    pub outcome: &'static str,
    pub reason: Option<Reason>,
    pub arrival_s: f64,
    pub time_to_ready_s: Option<f64>,
    pub ended_s: f64,
    pub spent_s: Spent,
    /// How many were ahead of it, if it joined the queue.
    pub queued_behind: Option<u64>,
    /// In order, and without gaps.
    pub timeline: Vec<Stretch>,
    /// Stretches that a very long life had beyond those.
    pub timeline_left_out: u64,
    /// The first try to place it, and each in which a node was chosen.
    pub placements: Vec<Attempt>,
    /// How often a node was looked for, in all.
    pub tries: u64,
    /// The nodes that were chosen and never answered.
    pub unanswered: Vec<String>,
}

/// The time in each state.
#[derive(Default, Serialize)]
pub struct Spent {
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
pub struct Stretch {
    pub start_s: f64,
    pub length_s: f64,
    pub state: &'static str,
    #[serde(flatten)]
    pub detail: Option<Detail>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Detail {
    /// `lost_s` is what it waited for others, at the cores and at the lock, where the world can tell.
    Create {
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
pub struct Follower<'a> {
    scenario: &'a Scenario,
    names: &'a Names,
    whom: (WorkloadId, u64),
    since: Time,
    /// A command's end is told just before the move that closes its stretch.
    command: Option<Detail>,
    pub story: Story,
}

const MOST_STRETCHES: usize = 200_000;
const MOST_ATTEMPTS: usize = 16;

impl<'a> Follower<'a> {
    pub fn new(scenario: &'a Scenario, names: &'a Names, whom: (WorkloadId, u64)) -> Self {
        let story = Story { format: 1, ..Story::default() };
        Self { scenario, names, whom, since: Time::ZERO, command: None, story }
    }

    #[cold]
    fn follow(&mut self, now: Time, sandbox: Subject<'_>, fact: Fact<'_>) {
        let (story, life) = (&mut self.story, sandbox.life);
        match fact {
            Fact::Arrived(_) => {
                story.sandbox = self.names.sandbox(sandbox.workload, sandbox.index).into();
                story.workload.clone_from(&self.scenario.workloads[sandbox.workload.index()].name);
                (story.cpu, story.memory_bytes) = (life.cpu.count(), life.memory.0);
                (story.arrival_s, self.since) = (now.seconds(), now);
            }
            Fact::Unanswered { node, .. } => {
                story.placements.last_mut().into_iter().for_each(Attempt::went_unanswered);
                if story.unanswered.len() < MOST_ATTEMPTS {
                    story.unanswered.push(self.names.node(node).into());
                }
            }
            Fact::Queued { ahead, .. } => story.queued_behind = Some(ahead),
            Fact::Scored { sight, chosen, .. } => {
                story.tries += 1;
                if story.tries == 1 || chosen.is_some() {
                    // The last one is that which placed it, and so always stays.
                    story.placements.truncate(MOST_ATTEMPTS - 1);
                    story.placements.push(Attempt::new(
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
            Fact::Created { image, phases, .. } => {
                story.time_to_ready_s = Some((now - life.arrival).seconds());
                let [cpu_s, lock_s, wait_s] =
                    [phases.cpu, phases.lock, phases.wait].map(|span| span.seconds());
                let lost_s = phases.contention.map(|[cores, turns]| (cores + turns).seconds());
                if let Some(create) = story.timeline.last_mut() {
                    create.detail = Some(Detail::Create {
                        image_s: image.seconds(),
                        cpu_s,
                        lock_s,
                        wait_s,
                        lost_s,
                    });
                }
            }
            Fact::Moved { from, .. } => self.close_stretch(now, sandbox, from),
            _ => {}
        }
    }

    fn close_stretch(&mut self, now: Time, sandbox: Subject<'_>, state: State) {
        let (story, start) = (&mut self.story, std::mem::replace(&mut self.since, now));
        let (name, spent) = match state {
            State::Queued => ("queue", &mut story.spent_s.queue),
            State::Admitted => ("start slot", &mut story.spent_s.start_slot),
            State::Creating => ("create", &mut story.spent_s.create),
            State::Ready => ("idle", &mut story.spent_s.idle),
            State::Running => ("command", &mut story.spent_s.commands),
            State::Paused => ("paused", &mut story.spent_s.paused),
            State::Forking => ("fork", &mut story.spent_s.fork),
            State::Lent | State::Resetting | State::Stopping | State::Ended => {
                ("stop", &mut story.spent_s.stop)
            }
        };
        let (start_s, length_s, detail) =
            (start.seconds(), (now - start).seconds(), self.command.take());
        *spent += length_s;
        if story.timeline.len() == MOST_STRETCHES {
            story.timeline_left_out += 1;
        } else if now > start || !matches!(state, State::Queued | State::Admitted | State::Ready) {
            story.timeline.push(Stretch { start_s, length_s, state: name, detail });
        }
        story.node = sandbox.node.map(|node| self.names.node(node).into());
        let outcome = sandbox.life.outcome;
        (story.outcome, story.reason, story.ended_s) =
            (outcome.name(), outcome.reason(), now.seconds());
    }
}

impl Observer for Follower<'_> {
    #[inline(always)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        if let Some(sandbox) =
            fact.subject().filter(|sandbox| (sandbox.workload, sandbox.index) == self.whom)
        {
            self.follow(now, sandbox, fact);
        }
    }
}
