//! A run in the JSON trace event format, which Perfetto opens.
//!
//! Each node is a process. A sandbox takes the lowest free track of its node, so there are as many
//! tracks as sandboxes alive, and its operations nest within it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Write;

use sandtable_model::facts::{Fact, Subject};
use sandtable_model::lifecycle::State;
use sandtable_model::scenario::Scenario;
use sandtable_model::units::Time;
use serde_json::json;

use super::Names;
use crate::decimal::push_ratio;
use crate::words;

pub const SIGNATURE: &str = "{\"otherData\":{\"sandtable_perfetto\":";

/// This many events make about 300 MB, which a browser still opens.
const MOST_EVENTS: u64 = 4_000_000;

pub struct Perfetto {
    text: String,
    events: u64,
    /// The time at which the file reached its limit of events.
    full_at: Option<Time>,
    nodes: Vec<Tracks>,
    /// Has a lane for each slot of a sandbox.
    lanes: Vec<Lane>,
    queued: u64,
    /// The instant at which the queue last changed, until its new length has been written.
    queue_changed: Option<Time>,
    queue_written: u64,
}

/// Where one sandbox is drawn.
#[derive(Clone, Copy, Default)]
struct Lane {
    track: u32,
    /// When the sandbox was last paused or began to fork, and whether a command was running then.
    stalled: (Time, bool),
    /// The end of the last stall that began between commands.
    woken: Time,
    /// The end of the last command that was drawn on its track.
    drawn_until: Time,
}

#[derive(Clone, Default)]
struct Tracks {
    made: u32,
    free: BinaryHeap<Reverse<u32>>,
    /// The tracks freed at this instant. They wait, since a viewer may reorder simultaneous events.
    freed: (Time, Vec<u32>),
}

impl Perfetto {
    pub fn new(scenario: &Scenario) -> Self {
        Self {
            text: String::new(),
            events: 0,
            full_at: None,
            nodes: vec![Tracks::default(); scenario.node_count()],
            lanes: Vec::new(),
            queued: 0,
            queue_changed: None,
            queue_written: 0,
        }
    }

    pub fn opening() -> String {
        let scheduler = r#"{"ph":"M","pid":1,"name":"process_name","args":{"name":"scheduler"}}"#;
        format!("{SIGNATURE}1}},\"traceEvents\":[\n{scheduler}")
    }

    pub fn closing(&mut self) -> &str {
        self.text.clear();
        self.count_queue();
        self.text += "]}\n";
        &self.text
    }

    pub fn note(&self) -> Option<String> {
        self.full_at.map(|at| {
            let at = words::seconds(at.seconds());
            format!(
                "perfetto.json ends at {at}, at its limit of 4 million events; a \
                 shorter `duration` or a smaller `count` would fit"
            )
        })
    }

    /// Returns the lines that a fact adds to the file.
    #[inline(never)]
    pub fn events(&mut self, now: Time, fact: Fact<'_>, names: &Names) -> &str {
        self.text.clear();
        if self.full_at.is_some() {
            return "";
        } else if self.events >= MOST_EVENTS {
            self.full_at = Some(now);
            self.event('i', (1, 1), now, r#""name":"the export ends here, at its limit","s":"g""#);
            return &self.text;
        } else if self.queue_changed.is_some_and(|at| at < now) {
            self.count_queue();
        }
        match fact {
            Fact::Arrived(_) => (self.queued, self.queue_changed) = (self.queued + 1, Some(now)),
            Fact::Moved { sandbox, from, to } => self.moved(now, sandbox, from, to, names),
            Fact::Command { sandbox, issued, finished, .. } => self.command(
                sandbox,
                if finished { "exec" } else { "exec, abandoned" },
                issued,
                now,
            ),
            Fact::Refused(node) => {
                self.event('i', (node.0 + 2, 0), now, r#""name":"refused","s":"p""#)
            }
            _ => {}
        }
        &self.text
    }

    fn moved(&mut self, now: Time, sandbox: Subject<'_>, from: State, to: State, names: &Names) {
        let (life, name) = (sandbox.life, || json!(names.sandbox(sandbox.workload, sandbox.index)));
        let outcome = || json!({ "outcome": life.outcome.name(), "reason": life.outcome.reason() });
        if from == State::Queued {
            (self.queued, self.queue_changed) = (self.queued - 1, Some(now));
        }
        let Some(node) = sandbox.node else {
            return self.event(
                'i',
                (1, 1),
                now,
                &format!(r#""name":{},"args":{}"#, name(), outcome()),
            );
        };
        let (since, slot) = (life.reached(from).unwrap_or(now), sandbox.id.slot as usize);
        match from {
            State::Queued => {
                if self.nodes[node.index()].made == 0 {
                    let name = json!(names.node(node));
                    self.event(
                        'M',
                        (node.0 + 2, 0),
                        now,
                        &format!(r#""name":"process_name","args":{{"name":{name}}}"#),
                    );
                }
                self.lanes.resize(self.lanes.len().max(slot + 1), Lane::default());
                self.lanes[slot].track = self.nodes[node.index()].take(now);
                let rest = format!(
                    r#""name":{},"args":{{"queue_s":{}}}"#,
                    name(),
                    (now - since).seconds()
                );
                self.event('B', self.track(sandbox), now, &rest);
            }
            State::Admitted => self.slice(sandbox, "start slot", since, now),
            State::Creating => self.slice(sandbox, "create", since, now),
            State::Stopping => self.slice(sandbox, "stop", since, now),
            State::Paused | State::Forking => {
                let (since, was_running) = self.lanes[slot].stalled;
                if !was_running {
                    self.lanes[slot].woken = now;
                }
                self.slice(
                    sandbox,
                    if from == State::Paused { "paused" } else { "fork" },
                    since,
                    now,
                );
            }
            _ => {}
        }
        if matches!(to, State::Paused | State::Forking) {
            self.lanes[slot].stalled = (now, from == State::Running);
        } else if to == State::Ended {
            let track = self.track(sandbox);
            self.event('E', track, now, &format!(r#""args":{}"#, outcome()));
            self.nodes[node.index()].give_up(now, track.1);
        }
    }

    /// Slices of one track must nest. So a wait for a stall to end is drawn as the stall, and a command
    /// that overlaps an earlier one is an asynchronous slice, which a viewer puts on a track of its own.
    fn command(&mut self, sandbox: Subject<'_>, name: &str, issued: Time, now: Time) {
        let lane = &mut self.lanes[sandbox.id.slot as usize];
        let start = issued.max(lane.woken);
        if start >= lane.drawn_until {
            lane.drawn_until = now;
            return self.slice(sandbox, name, start, now);
        }
        let rest = format!(r#""name":"{name}","cat":"overlapping","id":{}"#, self.events);
        self.event('b', self.track(sandbox), start, &rest);
        self.event('e', self.track(sandbox), now, &rest);
    }

    fn track(&self, sandbox: Subject<'_>) -> (u32, u32) {
        (sandbox.node.map_or(1, |node| node.0 + 2), self.lanes[sandbox.id.slot as usize].track)
    }

    /// Draws an interval on the sandbox's track, unless the interval took no time.
    fn slice(&mut self, sandbox: Subject<'_>, name: &str, start: Time, end: Time) {
        if end > start {
            let mut rest = format!(r#""name":"{name}","dur":"#);
            push_ratio(&mut rest, (end - start).0, 1000);
            self.event('X', self.track(sandbox), start, &rest);
        }
    }

    fn count_queue(&mut self) {
        if let Some(at) = self.queue_changed.take().filter(|_| self.queued != self.queue_written) {
            self.queue_written = self.queued;
            self.event(
                'C',
                (1, 1),
                at,
                &format!(r#""name":"queued","args":{{"sandboxes":{}}}"#, self.queued),
            );
        }
    }

    fn event(&mut self, phase: char, (process, track): (u32, u32), at: Time, rest: &str) {
        self.events += 1;
        let _ = write!(self.text, r#",{{"ph":"{phase}","pid":{process},"tid":{track},"ts":"#);
        push_ratio(&mut self.text, at.0, 1000);
        let _ = writeln!(self.text, ",{rest}}}");
    }
}

impl Tracks {
    fn take(&mut self, now: Time) -> u32 {
        self.reuse_freed_tracks(now);
        self.free.pop().map(|track| track.0).unwrap_or_else(|| {
            self.made += 1;
            self.made
        })
    }

    fn give_up(&mut self, now: Time, track: u32) {
        self.reuse_freed_tracks(now);
        self.freed.1.push(track);
    }

    fn reuse_freed_tracks(&mut self, now: Time) {
        if std::mem::replace(&mut self.freed.0, now) < now {
            self.free.extend(self.freed.1.drain(..).map(Reverse));
        }
    }
}
