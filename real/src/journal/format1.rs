//! Journal format 1, which holds a model's events and calls but no facts.
//!
//! The facts come from playing the present model in a world that does what the journal says the
//! hosts did. That world knows an action by its sandbox's label and its kind, and ignores slots,
//! timers and the order of calls. An action that the journal lacks is an error, and is never made up.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io::BufRead;

use sandtable_model::action::{Action, Completion, OpId, Phases};
use sandtable_model::api::ExitStatus;
use sandtable_model::driver::Client;
use sandtable_model::facts::Observer;
use sandtable_model::ids::{Label, NodeId, SandboxId, WorkloadId};
use sandtable_model::lifecycle::Reason;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::{Span, Time};
use sandtable_model::world::{Effect, Event, Rank};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::lines::Lines;
use super::records::Operation;
use super::{Annotations, Call, Fault, JournaledDriver, Line};

#[derive(Deserialize)]
struct Line1 {
    now: Time,
    event: Event1,
    #[serde(rename = "aside", default)]
    annotations: Annotations,
    actions: Vec<Call1>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event1 {
    Begin,
    Timer(IgnoredAny),
    Done { op: Op1, phases: Phases, work: Span, failure: Option<Reason> },
    Died(Sandbox1),
    NodeLost(NodeId),
    Halt(Option<Reason>),
}

#[derive(Deserialize)]
struct Call1 {
    start: Option<Start1>,
}

#[derive(Deserialize)]
struct Start1 {
    node: NodeId,
    op: Op1,
    action: Action1,
}

#[derive(Deserialize)]
struct Action1 {
    workload: WorkloadId,
    index: u64,
    task: Value,
}

#[derive(Clone, Deserialize, PartialEq, Eq, Hash)]
struct Op1 {
    sandbox: Sandbox1,
    kind: String,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, Hash)]
struct Sandbox1 {
    slot: u32,
    generation: u32,
}

#[derive(Default)]
pub(super) struct RecordedWorld {
    /// The journal's actions in the order that they began, and the positions of those not played yet.
    actions: Vec<Recorded>,
    unplayed: BTreeMap<(Label, Operation), VecDeque<usize>>,
    /// The coming events in a coordinator's order. At one instant, the actions that took no time
    /// come first, then the timers by rank, and then the hosts' reports.
    due: BTreeMap<(Time, Turn, u64), (Due, Annotations)>,
    /// The annotations of the journal's timer events, in order.
    of_timers: VecDeque<Annotations>,
    serial: u64,
    /// The time and the number of the journal's last line.
    end: (Time, u64),
}

struct Recorded {
    line: u64,
    node: NodeId,
    began: Time,
    end: Option<End>,
}

/// The recorded completion of an action. Its `op` is replaced when it is played.
struct End {
    line: u64,
    at: Time,
    completion: Completion,
    annotations: Annotations,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Instant,
    Timer(Rank),
    Report,
}

enum Due {
    Event(Event),
    Died(Label),
}

impl RecordedWorld {
    pub fn read(lines: &mut Lines<impl BufRead>, nodes: usize) -> Result<Self, Fault> {
        let (mut world, mut has_begun) = (Self::default(), false);
        let (mut under_way, mut labels) = (HashMap::<Op1, usize>::new(), HashMap::new());
        while let Some(Line1 { now, event, annotations, actions }) = lines.next()? {
            let line = lines.number();
            let is_known = !matches!(event, Event1::NodeLost(node) if node.index() >= nodes);
            let is_first = !std::mem::replace(&mut has_begun, true);
            if !is_known
                || !(world.end.0..=Time::LIMIT).contains(&now)
                || is_first != matches!(event, Event1::Begin)
            {
                return Err(lines.garbled("it cannot follow the line before it"));
            }
            world.end = (now, line);
            let mut report = |due, it| _ = world.due.insert((now, Turn::Report, line), (due, it));
            match event {
                Event1::Begin => {
                    let due = (Due::Event(Event::Begin), annotations);
                    world.due.insert((now, Turn::Instant, 0), due);
                }
                Event1::Timer(_) => world.of_timers.push_back(annotations),
                Event1::Done { op, phases, work, failure } => {
                    let status = annotations.ran.as_ref().and_then(|ran| ran.status).unwrap_or(1);
                    let result = match failure {
                        Some(Reason::CommandFailed) => Ok(ExitStatus(status)),
                        _ => failure.map_or(Ok(ExitStatus(0)), Err),
                    };
                    let completion =
                        Completion { op: OpId::Stop(Default::default()), phases, work, result };
                    let position = under_way.remove(&op).ok_or(Fault::Unasked { line })?;
                    world.actions[position].end =
                        Some(End { line, at: now, completion, annotations });
                }
                Event1::Died(id) if labels.contains_key(&id) => {
                    report(Due::Died(labels[&id]), annotations)
                }
                Event1::Died(_) => {}
                Event1::NodeLost(node) => report(Due::Event(Event::NodeLost(node)), annotations),
                Event1::Halt(None) => report(Due::Event(Event::Stuck), annotations),
                Event1::Halt(reason) => report(Due::Event(Event::Halt(reason)), annotations),
            }
            for Start1 { node, op, action } in actions.into_iter().filter_map(|call| call.start) {
                let label = Label { workload: action.workload, index: action.index };
                labels.extend((op.kind == "create").then_some((op.sandbox, label)));
                under_way.insert(op, world.actions.len());
                let key = (label, operation(&action.task));
                world.unplayed.entry(key).or_default().push_back(world.actions.len());
                world.actions.push(Recorded { line, node, began: now, end: None });
            }
        }
        Ok(world)
    }

    /// Plays the next event, and returns the line that format 2 has for it.
    pub fn next<C: Client>(
        &mut self,
        journaled: &mut JournaledDriver<C>,
        observer: &mut dyn Observer,
    ) -> Result<Option<Line<super::Input, Call>>, Fault> {
        while let Some(((now, ..), (due, mut annotations))) = self.due.pop_first() {
            // A journal that the model has followed all the way ends where its coordinator did.
            if now > self.end.0 {
                break;
            }
            let event = match due {
                Due::Died(label) => Event::Died(journaled.find(label).unwrap_or(UNKNOWN)),
                Due::Event(Event::Timer(_)) if journaled.driver.is_over() => continue,
                Due::Event(event) => event,
            };
            if let Event::Timer(_) = event {
                annotations = self.of_timers.pop_front().unwrap_or_default();
            }
            let line = journaled.play(now, event, annotations, observer)?;
            line.calls
                .iter()
                .filter_map(Call::effect)
                .try_for_each(|effect| self.apply(effect, now))?;
            return Ok(Some(line));
        }
        Ok(None)
    }

    pub fn end(&self) -> Time {
        self.end.0
    }

    /// What the coordinator noted at the timers that the present model has no need of.
    pub fn unplayed_timers(&self) -> impl Iterator<Item = &Annotations> {
        self.of_timers.iter()
    }

    /// Fails at the first action of the journal that the model has not started.
    pub fn require_all_played(&self) -> Result<(), Fault> {
        let unplayed = self.unplayed.iter().flat_map(|(key, all)| Some((*all.front()?, key))).min();
        unplayed.map_or(Ok(()), |(position, key)| {
            let Recorded { line, node, began, .. } = self.actions[position];
            Err(Fault::Diverged {
                line,
                now: "nothing more".into(),
                then: describe(*key, node, began),
            })
        })
    }

    fn apply(&mut self, effect: Effect, now: Time) -> Result<(), Fault> {
        self.serial += 1;
        match effect {
            Effect::SetTimer(at, timer) => {
                let due = (Due::Event(Event::Timer(timer)), Annotations::default());
                self.due.insert((at.max(now), Turn::Timer(timer.rank()), self.serial), due);
            }
            Effect::Start(node, op, action) => self.start(node, op, action, now)?,
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self, node: NodeId, op: OpId, action: Action, now: Time) -> Result<(), Fault> {
        let key = (action.label, Operation::of(op, action.task));
        let diverged =
            |line, then| Err(Fault::Diverged { line, now: describe(key, node, now), then });
        let recorded = match self.unplayed.get_mut(&key).and_then(VecDeque::pop_front) {
            Some(position) => &mut self.actions[position],
            // The coordinator may have died between two events of its last instant.
            None if now == self.end.0 => return Ok(()),
            None => return diverged(self.end.1, "nothing more".into()),
        };
        if (recorded.node, recorded.began) != (node, now) {
            return diverged(recorded.line, describe(key, recorded.node, recorded.began));
        }
        let Some(End { line, at, completion, annotations }) = recorded.end.take() else {
            return Ok(());
        };
        let turn = if at == now { Turn::Instant } else { Turn::Report };
        let due = Due::Event(Event::Done(Completion { op, ..completion }));
        self.due.insert((at, turn, line), (due, annotations));
        Ok(())
    }
}

/// In a run of format 1, `wait_for` counted single rollouts, and no memory was shared.
pub(super) fn migrate(scenario: &mut Scenario) {
    scenario.revision = 1;
    let members = scenario.pools.iter_mut().map(|pool| &mut pool.members);
    for workload in scenario.workloads.iter_mut().chain(members) {
        workload.resources.rewrites = 1.0;
        if workload.options.job.as_ref().is_some_and(|job| job.wait_for < 1.0) {
            workload.options.group = None;
        }
    }
}

/// An id that no sandbox has.
const UNKNOWN: SandboxId = SandboxId { slot: u32::MAX, generation: 0 };

/// A task was written as its name, or as an object with its name for the only key.
fn operation(task: &Value) -> Operation {
    let name = task.as_str().or_else(|| Some(task.as_object()?.keys().next()?));
    match name.unwrap_or_default() {
        "exec" => Operation::Exec(task["exec"]["step"].as_u64().unwrap_or_default() as u32),
        name => serde_json::from_value(json!(name)).unwrap_or(Operation::Transfer),
    }
}

fn describe((label, operation): (Label, Operation), node: NodeId, at: Time) -> String {
    json!({ "start": operation, "label": label, "node": node, "at": at }).to_string()
}
