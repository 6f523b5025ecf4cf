//! What the sandboxes of a trace asked for, with nothing left of the world that they ran in.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::commands::Timeout;
use crate::units::{Bytes, Cores, Span};

/// The sandboxes of a trace in order of arrival. A sandbox's position in that order is its index.
#[derive(Clone, Debug)]
pub struct Recording {
    pub store: Arc<dyn Store>,
    pub outline: Outline,
    /// Whether the trace says what its sandboxes did. A mere list leaves that to the workload.
    pub has_operations: bool,
    /// The most sandboxes that the whole trace had alive at once.
    pub alive: u64,
    /// A sentence for each figure that the trace lacks and that was assumed.
    pub assumptions: Vec<String>,
}

/// Holds a recording, which may be larger than memory. Each method is a pure function.
pub trait Store: std::fmt::Debug + Send + Sync {
    fn sandbox(&self, index: u64) -> Recorded;
    /// A sandbox's name, which is empty if the trace gives none.
    fn name(&self, index: u64) -> String;
    /// The step at a position that [`Recorded::steps`] gives.
    fn step(&self, position: u64) -> Step;
    /// The shell command at a position that [`Step::command`] gives, counted from 0.
    fn command(&self, position: u32) -> String;
}

/// What holds for a recording as a whole, so that no run has to read it through to find out.
#[derive(Clone, Debug, Default)]
pub struct Outline {
    pub sandboxes: u64,
    pub steps: u64,
    pub cpu: Bounds<Cores>,
    pub memory: Bounds<Bytes>,
    /// The most threads that any command asks for.
    pub threads: u16,
    /// Whether any command begins while another of its sandbox is running.
    pub has_overlaps: bool,
    /// Whether any sandbox repeats its steps until its lifetime is over.
    pub has_repeats: bool,
    pub has_step_columns: bool,
    pub has_tokens: bool,
    /// The most [`Step::scratch`] of any command.
    pub scratch: Bytes,
    pub has_texts: bool,
    /// Whether any command has no text, and CPU work.
    pub has_synthetic_work: bool,
    /// Whether any command [`Step::includes_overhead`], and whether any [`Step::lacks_cpu_work`].
    pub includes_overhead: bool,
    pub lacks_cpu_work: bool,
    /// The first command whose cost nothing says.
    pub untold: Option<Step>,
    /// Whether a live program was the client, and how many of its sandboxes never became ready.
    pub is_served: bool,
    pub unserved: u64,
}

/// The least and the most of a reservation, and whether any sandbox has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds<T> {
    pub given: Option<[T; 2]>,
    pub has_gaps: bool,
}

/// One sandbox of a [`Recording`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recorded {
    /// When it arrives, counted from the recording's first arrival.
    pub arrival: Span,
    pub cpu: Option<Cores>,
    pub memory: Option<Bytes>,
    /// How long it lives, counted from when it is ready.
    pub lifetime: Option<Span>,
    pub steps: Range<u64>,
    /// Whether the end of `lifetime` cuts the steps short, rather than waiting for them.
    pub repeats: bool,
    /// The idle time between its last step and its stop.
    pub linger: Span,
    /// What else it asked for, if a live program was its client.
    pub served: Option<Arc<Served>>,
}

/// What a live program asked of one sandbox, beyond its commands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Served {
    pub create: ServedCreate,
    /// How long the client waited for it to be ready, if it then gave up.
    pub patience: Option<Span>,
    /// Whether it never became ready, so that the trace does not show what it would have done.
    pub is_unserved: bool,
    /// Whether it was still alive or queued when the server was stopped.
    pub is_unfinished: bool,
    pub controls: Vec<Control>,
    /// How many requests may still be unanswered as its `linger` begins.
    pub concurrent_at_stop: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServedCreate {
    pub ttl: Option<Span>,
    pub pauses_at_ttl: bool,
    /// Over how many commands it spreads what it reads, writes and grows by, if that is known.
    pub planned_steps: Option<u32>,
    /// The number of the snapshot that it starts from.
    pub snapshot: Option<u32>,
}

/// A think, then a request that is no command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Control {
    /// How many of the sandbox's commands come before it.
    pub after: u32,
    pub think: Span,
    /// How many earlier requests may still be unanswered as its think begins.
    pub concurrent: u16,
    pub kind: ControlKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ControlKind {
    Pause,
    Resume,
    SetTimeout(Span),
    /// The snapshot is deleted once it has been `kept` for so long.
    Snapshot {
        number: u32,
        kept: Option<Span>,
    },
    /// Abandons the sandbox's command with this number.
    Cancel(u32),
    /// A use of the sandbox that is no command. One that `holds` lasts until the next that does not.
    Touch {
        holds: bool,
    },
}

/// A think, then a command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub think: Span,
    pub cpu: Span,
    pub wait: Span,
    /// The threads that it asks for. The sandbox's reservation may allow fewer.
    pub threads: u16,
    /// Its shell command's position, counted from 1, or 0 if it has none.
    pub command: u32,
    /// When a live program wanted it killed.
    pub timeout: Option<Timeout>,
    /// How many earlier commands, or a live program's requests, may be under way as its think begins.
    pub concurrent: u16,
    /// Whether it was measured around a whole guest, so that it holds the backend's `exec` cost.
    pub includes_overhead: bool,
    /// Whether it has a shell command whose cost nothing states.
    pub is_untold: bool,
    /// Whether its shell command was abandoned, so that the cost covers only a part of it.
    pub is_cut_short: bool,
    /// Whether the trace does not say how much of its wait was CPU work.
    pub lacks_cpu_work: bool,
    /// How many tokens the model generated in its think, or 0 if the trace does not say.
    pub tokens: u32,
    /// The memory that the command holds while it runs.
    pub scratch: Bytes,
}

impl Recording {
    pub fn count(&self) -> u64 {
        self.outline.sandboxes
    }

    #[inline]
    pub fn sandbox(&self, index: u64) -> Recorded {
        self.store.sandbox(index)
    }

    pub fn sandboxes(&self) -> impl Iterator<Item = Recorded> + Clone {
        (0..self.count()).map(|index| self.sandbox(index))
    }

    /// The time from a sandbox's arrival to the next. After the last comes the mean gap.
    pub fn gap_after(&self, index: u64) -> Span {
        let arrival = self.sandbox(index).arrival;
        match index + 1 < self.count() {
            true => self.sandbox(index + 1).arrival - arrival,
            false => Span(arrival.0 / index.max(1)),
        }
    }

    /// The name that the trace gave a sandbox, if any.
    pub fn name(&self, index: u64) -> Option<String> {
        Some(self.store.name(index)).filter(|name| !name.is_empty())
    }

    /// A sandbox's step with this number, if it takes so many.
    #[inline]
    pub fn step(&self, sandbox: &Recorded, number: u32) -> Option<Step> {
        let position = sandbox.steps.start + u64::from(number);
        (position < sandbox.steps.end).then(|| self.store.step(position))
    }

    pub fn steps_of<'a>(&'a self, sandbox: &Recorded) -> impl Iterator<Item = Step> + use<'a> {
        sandbox.steps.clone().map(|position| self.store.step(position))
    }

    pub fn command(&self, step: &Step) -> Option<String> {
        Some(self.store.command(step.command.checked_sub(1)?))
    }

    /// Whether a live program was the client of its sandboxes.
    pub fn is_served(&self) -> bool {
        self.outline.is_served
    }

    /// The first command whose cost nothing says.
    pub fn untold(&self) -> Option<String> {
        self.command(self.outline.untold.as_ref()?)
    }
}

impl Outline {
    /// How many creates and commands it has.
    pub fn operations(&self) -> u64 {
        self.sandboxes + self.steps
    }

    pub fn add(&mut self, sandbox: &Recorded, steps: &[Step]) {
        self.sandboxes += 1;
        self.cpu.add(sandbox.cpu);
        self.memory.add(sandbox.memory);
        self.has_repeats |= sandbox.repeats;
        self.is_served |= sandbox.served.is_some();
        self.unserved += u64::from(sandbox.served.as_ref().is_some_and(|it| it.is_unserved));
        for step in steps {
            self.threads = self.threads.max(step.threads);
            self.steps += 1;
            self.has_overlaps |= step.concurrent > 0;
            self.has_step_columns |= step.needs_step_columns();
            self.has_tokens |= step.tokens > 0;
            self.scratch = self.scratch.max(step.scratch);
            self.has_texts |= step.command > 0;
            self.has_synthetic_work |= step.command == 0 && step.cpu > Span::ZERO;
            self.includes_overhead |= step.includes_overhead;
            self.lacks_cpu_work |= step.lacks_cpu_work;
            self.untold = self.untold.or(step.is_untold.then_some(*step));
        }
    }
}

impl<T: Copy + Ord> Bounds<T> {
    fn add(&mut self, value: Option<T>) {
        let Some(value) = value else { return self.has_gaps = true };
        let [least, most] = self.given.unwrap_or([value; 2]);
        self.given = Some([least.min(value), most.max(value)]);
    }

    /// The least and the most, where a sandbox with no reservation gets one within these bounds.
    pub fn with(self, usual: [T; 2]) -> [T; 2] {
        match self.given {
            Some([least, most]) if self.has_gaps => [least.min(usual[0]), most.max(usual[1])],
            given => given.unwrap_or(usual),
        }
    }
}

impl Recorded {
    pub fn step_count(&self) -> u64 {
        self.steps.end - self.steps.start
    }
}

impl Step {
    /// Whether a trace needs more than its usual columns to say all of it.
    pub fn needs_step_columns(&self) -> bool {
        self.concurrent > 0 || self.includes_overhead || self.tokens > 0 || self.scratch.0 > 0
    }
}
