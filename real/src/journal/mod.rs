//! The journal of a real run, with one JSON object for each event that the model was given.
//!
//! It is the only thing that a run writes while it goes on, so a run that was killed loses nothing
//! that it had measured. A line has two halves. Its `facts` say what exists and where, in types
//! that no change of the model alters, and [`read`] makes all results from them. Its `event` and
//! `calls` are in the model's own terms, and only [`replay`], at the same revision, looks at them.

mod driver;
mod format1;
mod lines;
mod records;
mod run_state;

use std::collections::HashMap;
use std::io::{self, BufRead};

use sandtable_model::REVISION;
use sandtable_model::driver::Client;
use sandtable_model::facts::Observer;
use sandtable_model::lifecycle::Reason;
use sandtable_model::limits::Limit;
use sandtable_model::scenario::{Arrivals, Scenario};
use sandtable_model::units::{Span, Time};
use sandtable_model::world::{Effect, Event};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::protocol::{HostInfo, ShellResult};
use crate::{Runtime, Steal};
pub(crate) use driver::{Call, Input, JournaledDriver};
use lines::Lines;
pub use records::{Finished, Operation, Record};
use run_state::RunState;

pub const FORMAT: u32 = 2;
/// How the first line of every journal begins.
pub const SIGNATURE: &str = "{\"sandtable_journal\":";

/// The first line of a journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    #[serde(rename = "sandtable_journal")]
    pub format: u32,
    /// The version of the program that wrote the journal.
    pub version: String,
    /// The revision of that program's model. Format 1 has none, and only revision 1 wrote it.
    #[serde(default = "first_revision")]
    pub model_revision: u32,
    pub runtime: Runtime,
    /// The CPUs of each node, and a description of its host.
    pub nodes: Vec<(Vec<usize>, HostInfo)>,
    /// Each node's host, if a hosts file placed the nodes. `runtime` is then the first node's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Placed>,
    /// When the run was to end at the latest, if a server made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serves_until: Option<Time>,
}

/// Where a hosts file put a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placed {
    pub name: String,
    pub runtime: Runtime,
}

/// A line after the header. `E` and `C` are the types that its event and calls are read as.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Line<E, C> {
    pub now: Time,
    #[serde(rename = "aside", default, skip_serializing_if = "Annotations::is_empty")]
    pub annotations: Annotations,
    pub facts: Vec<Record>,
    pub event: E,
    pub calls: Vec<C>,
}

/// The parts of a line that a reader's callback sees.
pub struct Entry<'a> {
    pub now: Time,
    pub annotations: &'a Annotations,
    pub facts: &'a [Record],
}

/// Measurements and messages that the journal keeps beside an event. The model never sees them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Annotations {
    /// How long after `now` a timer was really handled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<Span>,
    /// How long a create occupied its node's launcher.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<Span>,
    /// The host's message about a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The result of a shell command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ran: Option<ShellResult>,
    /// The steal time that the nodes have reported since the previous line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steal: Option<Steal>,
}

/// The result of reading a whole journal.
#[derive(Debug, Default)]
pub struct Verdict {
    /// Why the run was cut short, if it was.
    pub cut_short: Option<Reason>,
    pub events: u64,
    pub effects: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Unreadable(#[from] io::Error),
    #[error("this is not a line of a journal: {why}")]
    Garbled { line: u64, why: String },
    #[error("the journal is from a newer Sandtable than this one")]
    Newer,
    #[error(
        "revision {0} of the model wrote the journal, and this program has revision {REVISION}"
    )]
    OtherRevision(u32),
    #[error("the model now answers this event with {now}, but the journal has {then}")]
    Diverged { line: u64, now: String, then: String },
    #[error("the model has not asked for this event")]
    Unasked { line: u64 },
    #[error(transparent)]
    Limit(#[from] Limit),
}

/// Reads the first line of a journal.
pub fn header(journal: &mut impl BufRead) -> Result<Header, Fault> {
    let mut lines = Lines::new(journal, 0);
    let json: Value = lines.next()?.ok_or_else(|| lines::garbled(1, "it is empty"))?;
    if json["sandtable_journal"].as_u64().is_some_and(|format| format > FORMAT.into()) {
        return Err(Fault::Newer);
    }
    serde_json::from_value(json).map_err(|why| lines.garbled(why))
}

/// Gives `observer` the facts of the lines after the header, and shows `each` every line. If the
/// journal ends before the run did, what was left fails with `coordinator_lost`.
///
/// Only a journal of format 1, which has no facts, needs a model and so calls `client`.
pub fn read<C: Client>(
    (header, journal): (&Header, impl BufRead),
    scenario: &Scenario,
    client: impl FnOnce() -> C,
    mut observer: impl Observer,
    mut each: impl FnMut(Entry<'_>),
) -> Result<Verdict, Fault> {
    if header.format == 1 {
        return replay((header, journal), scenario, client(), observer, each);
    }
    let (mut lines, mut state) = (Lines::new(journal, 1), RunState::new(scenario));
    while let Some(line) = lines.next::<Line<serde::de::IgnoredAny, serde::de::IgnoredAny>>()? {
        state.fold(line.now, &line.facts, &mut observer).map_err(|why| lines.garbled(why))?;
        each(Entry { now: line.now, annotations: &line.annotations, facts: &line.facts });
    }
    Ok(Verdict { cut_short: state.close(&mut observer), ..Verdict::default() })
}

/// Reads a journal like [`read`], but feeds its events to a fresh model, which must make the same
/// calls and give the same facts. `observer` also gets the replicas' views, which no journal keeps.
pub fn replay<C: Client>(
    (header, journal): (&Header, impl BufRead),
    scenario: &Scenario,
    client: C,
    mut observer: impl Observer,
    mut each: impl FnMut(Entry<'_>),
) -> Result<Verdict, Fault> {
    let (mut journaled, mut state) =
        (JournaledDriver::new(scenario, client), RunState::new(scenario));
    let (mut lines, mut verdict) = (Lines::new(journal, 1), Verdict::default());
    let mut count = |line: &Line<Input, Call>| {
        verdict.events += 1;
        verdict.effects += line.calls.iter().filter_map(Call::effect).count() as u64;
        each(Entry { now: line.now, annotations: &line.annotations, facts: &line.facts });
        state.fold(line.now, &line.facts, &mut ())
    };
    if header.format == 1 {
        let mut world = format1::RecordedWorld::read(&mut lines, scenario.node_count())?;
        while let Some(line) = world.next(&mut journaled, &mut observer)? {
            count(&line).map_err(|why| lines.garbled(why))?;
        }
        let now = world.end();
        for annotations in world.unplayed_timers() {
            each(Entry { now, annotations, facts: &[] });
        }
        world.require_all_played()?;
    } else if header.model_revision != REVISION {
        return Err(Fault::OtherRevision(header.model_revision));
    } else {
        let (mut owed, mut now) = (Outstanding::default(), Time::ZERO);
        while let Some(stored) = lines.next::<Line<Input, Value>>()? {
            if !(now..=Time::LIMIT).contains(&stored.now) || !owed.take(stored.event, scenario) {
                return Err(Fault::Unasked { line: lines.number() });
            }
            now = stored.now;
            let line = journaled.play(now, stored.event, stored.annotations, &mut observer)?;
            line.calls.iter().filter_map(Call::effect).for_each(|effect| owed.add(effect));
            let calls = line.calls.iter().map(|call| json!(call));
            let ours = calls.chain(line.facts.iter().map(|it| json!(it)));
            let theirs = stored.calls.into_iter().chain(stored.facts.iter().map(|it| json!(it)));
            require_same(ours, theirs, lines.number())?;
            count(&line).map_err(|why| lines.garbled(why))?;
        }
    }
    Ok(Verdict { cut_short: state.close(&mut observer), ..verdict })
}

impl Header {
    /// Returns the scenario with the meaning that its keys had for the program that ran it.
    pub fn as_it_ran(&self, scenario: &Scenario) -> Scenario {
        let mut scenario = scenario.clone();
        if self.format == 1 {
            format1::migrate(&mut scenario);
        }
        // The scenario beside a served run replays its trace, whose requests the journal has too.
        if let Some(end) = self.serves_until {
            scenario.duration = Some(end - Time::ZERO);
            for workload in scenario.workloads.iter_mut().filter(|it| it.options.is_served) {
                (workload.arrivals, workload.count) =
                    (Arrivals::Every(Default::default()), Some(0));
            }
        }
        scenario
    }
}

impl Annotations {
    pub(crate) fn detail(detail: String) -> Self {
        Self { detail: Some(detail), ..Self::default() }
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Counts the timers and completions that the model still expects. A replay must check these,
/// because the model trusts its world to send no others.
#[derive(Default)]
struct Outstanding {
    has_begun: bool,
    counts: HashMap<String, u32>,
}

impl Outstanding {
    fn add(&mut self, effect: Effect) {
        let key = match effect {
            Effect::SetTimer(_, timer) => json!(timer),
            Effect::Start(_, op, _) => json!(op),
            _ => return,
        };
        *self.counts.entry(key.to_string()).or_default() += 1;
    }

    /// Returns whether a world could have given this event.
    fn take(&mut self, input: Input, scenario: &Scenario) -> bool {
        let Input::Event(event) = input else { return self.has_begun };
        if std::mem::replace(&mut self.has_begun, true) == (event == Event::Begin) {
            return false;
        }
        let key = match event {
            Event::Timer(timer) => json!(timer).to_string(),
            Event::Done(completion) => json!(completion.op).to_string(),
            Event::NodeLost(node) | Event::NodeBack(node) => {
                return node.index() < scenario.node_count();
            }
            _ => return true,
        };
        let Some(count) = self.counts.remove(&key) else { return false };
        self.counts.extend((count > 1).then_some((key, count - 1)));
        true
    }
}

fn require_same(
    mut ours: impl Iterator<Item = Value>,
    mut theirs: impl Iterator<Item = Value>,
    line: u64,
) -> Result<(), Fault> {
    loop {
        match [ours.next(), theirs.next()] {
            [None, None] => return Ok(()),
            [now, then] if now == then => {}
            both => {
                let [now, then] =
                    both.map(|it| it.map_or("nothing more".into(), |it| it.to_string()));
                return Err(Fault::Diverged { line, now, then });
            }
        }
    }
}

fn first_revision() -> u32 {
    1
}
