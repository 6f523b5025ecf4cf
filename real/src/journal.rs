//! The journal of a real run: every event that the model was given, and all that it asked for in
//! return, as one JSON object a line.
//!
//! It is the only thing that a run writes while it goes on. All results come from feeding it to a
//! fresh model afterwards, so a run that was killed loses nothing that it had measured.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use sandtable_model::Model;
use sandtable_model::edge::{Action, Event, OpId, Order, SandboxId, Timer, World};
use sandtable_model::facts::{Fact, Observer};
use sandtable_model::lifecycle::Reason;
use sandtable_model::limits::Limit;
use sandtable_model::scenario::{NodeId, Scenario};
use sandtable_model::units::{Span, Time};
use serde::{Deserialize, Serialize};

use crate::protocol::{Facts, Ran, printable};
use crate::{Runtime, Steal};

pub const FORMAT: u32 = 1;
/// How the first line of every journal begins.
pub const SIGNATURE: &str = "{\"sandtable_journal\":";

/// A halt cancels every action under way, all on one line.
const LONGEST_LINE: u64 = 64 << 20;

/// The first line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    #[serde(rename = "sandtable_journal")]
    pub format: u32,
    /// Of the program that wrote it.
    pub version: String,
    pub runtime: Runtime,
    /// For each node, the host's CPUs that it had, and that host.
    pub nodes: Vec<(Vec<usize>, Facts)>,
    /// For each node, if a hosts file placed them. `runtime` is then the first node's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Placed>,
}

/// Where a hosts file put a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placed {
    pub name: String,
    pub runtime: Runtime,
}

/// Each later line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub now: Time,
    pub event: Event,
    #[serde(default, skip_serializing_if = "Aside::is_empty")]
    pub aside: Aside,
    pub actions: Vec<Call>,
}

/// What the world knew of an event besides. The model is not told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Aside {
    /// For a timer, how long after `now` it was really handled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<Span>,
    /// For a create, how long it had its node's launcher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<Span>,
    /// For a failure, the host's own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// For a shell command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ran: Option<Ran>,
    /// What the nodes have reported since the line before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steal: Option<Steal>,
}

/// One call of the model to its world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Wake { at: Time, timer: Timer },
    Start { node: NodeId, op: OpId, action: Action },
    Cancel { node: NodeId, op: OpId },
    Suspend { node: NodeId, op: OpId },
    Resume { node: NodeId, op: OpId },
    Order(Order),
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("this is not a line of a journal: {why}")]
    Garbled { line: u64, why: String },
    #[error("the journal is from a newer Sandtable than this one")]
    Newer,
    #[error("the model now answers this event with {now}, but the journal has {then}")]
    Diverged { line: u64, now: String, then: String },
    #[error("the model has not asked for this event")]
    Unasked { line: u64 },
    #[error(transparent)]
    Limit(#[from] Limit),
}

/// A model, and a world that only writes down what it is asked.
pub(crate) struct Tape<O> {
    pub model: Model,
    pub observer: O,
}

struct Pen<'a, O> {
    now: Time,
    calls: Vec<Call>,
    observer: &'a mut O,
}

/// How many times each event is owed to the model, which trusts a world to give it no other.
#[derive(Default)]
struct Debts(HashMap<Debt, u32>);

#[derive(PartialEq, Eq, Hash)]
enum Debt {
    Timer(u8, SandboxId),
    Completion(OpId),
}

/// Takes the first line off a journal.
pub fn header(journal: &mut impl BufRead) -> Result<Header, Fault> {
    let mut text = Vec::new();
    let text = next_line(journal, &mut text, 1)?.unwrap_or_default();
    let json: serde_json::Value = serde_json::from_slice(text).map_err(|why| garbled(1, why))?;
    if json["sandtable_journal"].as_u64().is_some_and(|format| format > FORMAT.into()) {
        return Err(Fault::Newer);
    }
    serde_json::from_value(json).map_err(|why| garbled(1, why))
}

/// Feeds the rest to a fresh model, and requires the same actions. `each` sees every entry that
/// passed. If the journal ends before the run did, what was left fails with `coordinator_lost`.
///
/// Returns why the run was cut short, if it was.
pub fn replay(
    scenario: &Scenario,
    mut journal: impl BufRead,
    observer: impl Observer,
    mut each: impl FnMut(&Entry),
) -> Result<Option<Reason>, Fault> {
    let mut text = Vec::new();
    let mut tape = Tape { model: Model::new(scenario), observer };
    let (mut now, mut cut_short, mut line, mut has_begun) = (Time::ZERO, None, 1, false);
    let (mut nodes_left, mut debts) = (scenario.node_count(), Debts::default());
    while let Some(text) = next_line(&mut journal, &mut text, line + 1)? {
        line += 1;
        if text.trim_ascii().is_empty() {
            continue;
        }
        let entry: Entry = serde_json::from_slice(text).map_err(|why| garbled(line, why))?;
        let is_known =
            !matches!(entry.event, Event::NodeLost(node) if node.index() >= scenario.node_count());
        if !is_known
            || !(now..=Time::LIMIT).contains(&entry.now)
            || has_begun == (entry.event == Event::Begin)
        {
            return Err(garbled(line, "it cannot follow the line before it"));
        }
        (now, has_begun) = (entry.now, true);
        debts.pay(entry.event).ok_or(Fault::Unasked { line })?;
        let calls = tape.play(now, entry.event)?;
        calls.iter().for_each(|call| debts.incur(*call));
        if let Some(at) = (0..calls.len().max(entry.actions.len()))
            .find(|&at| calls.get(at) != entry.actions.get(at))
        {
            let [now, then] = [&calls, &entry.actions].map(|calls| match calls.get(at) {
                Some(call) => serde_json::json!(call).to_string(),
                None => "nothing more".into(),
            });
            return Err(Fault::Diverged { line, now, then });
        }
        match entry.event {
            Event::Halt(reason) => cut_short = reason,
            Event::NodeLost(_) => {
                nodes_left = nodes_left.saturating_sub(1);
                cut_short = cut_short.or((nodes_left == 0).then_some(Reason::NodeLost));
            }
            _ => {}
        }
        each(&entry);
    }
    if !has_begun || !tape.model.is_over() {
        cut_short = Some(Reason::CoordinatorLost);
        tape.play(now, Event::Halt(cut_short))?;
    }
    Ok(cut_short)
}

impl Aside {
    pub(crate) fn detail(detail: String) -> Self {
        Self { detail: Some(detail), ..Self::default() }
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Debts {
    fn incur(&mut self, call: Call) {
        let debt = match call {
            Call::Wake { timer, .. } => Debt::Timer(timer.kind as u8, timer.sandbox),
            Call::Start { op, .. } => Debt::Completion(op),
            _ => return,
        };
        *self.0.entry(debt).or_default() += 1;
    }

    /// `None` for a timer that was not set, or the completion of what was not begun.
    fn pay(&mut self, event: Event) -> Option<()> {
        let debt = match event {
            Event::Timer(timer) => Debt::Timer(timer.kind as u8, timer.sandbox),
            Event::Done(completion) => Debt::Completion(completion.op),
            _ => return Some(()),
        };
        let left = self.0.remove(&debt)? - 1;
        self.0.extend((left > 0).then_some((debt, left)));
        Some(())
    }
}

impl<O: Observer> Tape<O> {
    pub fn play(&mut self, now: Time, event: Event) -> Result<Vec<Call>, Limit> {
        let mut pen = Pen { now, calls: Vec::new(), observer: &mut self.observer };
        self.model.handle(now, event, &mut pen)?;
        Ok(pen.calls)
    }
}

impl<O: Observer> World for Pen<'_, O> {
    fn wake(&mut self, at: Time, timer: Timer) {
        self.calls.push(Call::Wake { at, timer });
    }

    fn start(&mut self, node: NodeId, op: OpId, action: Action) {
        self.calls.push(Call::Start { node, op, action });
    }

    fn cancel(&mut self, node: NodeId, op: OpId) {
        self.calls.push(Call::Cancel { node, op });
    }

    fn suspend(&mut self, node: NodeId, op: OpId) {
        self.calls.push(Call::Suspend { node, op });
    }

    fn resume(&mut self, node: NodeId, op: OpId) {
        self.calls.push(Call::Resume { node, op });
    }

    fn order(&mut self, order: Order) {
        self.calls.push(Call::Order(order));
    }

    fn note(&mut self, fact: Fact<'_>) {
        self.observer.observe(self.now, fact);
    }
}

/// A last line with no end was cut off by a kill or a full disk, and is passed over.
fn next_line<'a>(
    journal: &mut impl BufRead,
    text: &'a mut Vec<u8>,
    line: u64,
) -> Result<Option<&'a [u8]>, Fault> {
    text.clear();
    if journal.take(LONGEST_LINE).read_until(b'\n', text)? as u64 == LONGEST_LINE {
        return Err(garbled(line, "it is over the limit of 64 MiB"));
    }
    let is_whole =
        text.ends_with(b"\n") || serde_json::from_slice::<serde::de::IgnoredAny>(text).is_ok();
    Ok(is_whole.then_some(text))
}

fn garbled(line: u64, why: impl ToString) -> Fault {
    Fault::Garbled { line, why: printable(&why.to_string()) }
}
