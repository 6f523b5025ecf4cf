//! OpenTelemetry spans that follow the GenAI conventions.
//!
//! `encodings` reads the spans of a file. They are brought together trace by trace, `tree` makes
//! sandboxes of each trace, and the parts of one conversation are then joined.

mod encodings;
#[cfg(test)]
mod tests;
mod tree;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::encodings::recognise;
use super::life::Interval;
use super::{Clock, Life};
use crate::error::Error;
use crate::trace::budget::MemoryWatch;
use crate::trace::collector::Collector;
use crate::trace::selection::Condition;
use crate::trace::spill::{Sorter, decode, key_of};
use crate::trace::{Format, Source};
use sandtable_metrics::words;

pub const NOTE: &str = "Spans record no create and no CPU work. A sandbox is a conversation, or else \
    an agent's run; its tool spans are its commands, and its model spans are its turns.";

/// The spans of the files read so far.
pub struct Spans {
    conditions: Vec<Condition>,
    by_trace: Groups,
}

#[derive(Serialize, Deserialize)]
struct Span {
    id: String,
    parent: String,
    interval: Interval,
    role: Role,
    /// The id of its conversation, which may be empty.
    conversation: String,
    /// Whether each condition holds for it.
    meets: Vec<bool>,
    place: Origin,
}

/// The number of a file, and a line in it.
pub type Origin = (usize, u64);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Role {
    Agent,
    Tool,
    Model { tokens: Option<u32> },
    Other,
}

/// What one trace shows of a sandbox.
#[derive(Serialize, Deserialize)]
struct Part {
    life: Life,
    meets: Vec<bool>,
    place: Origin,
}

/// Brings together the items that have the same name.
struct Groups(Sorter);

impl Spans {
    pub fn new(conditions: &[Condition]) -> Self {
        Self { conditions: conditions.into(), by_trace: Groups::new() }
    }

    /// Reads the file that has this `number`.
    pub fn read(
        &mut self,
        (number, source): (usize, &Source),
        format: Format,
        clock: &mut Clock,
        collector: &mut Collector,
    ) -> Result<(), Error> {
        encodings::read(source, format, &mut |found| match found
            .and_then(|it| it.read(number, &self.conditions, clock))
        {
            Ok((trace, span)) => self.by_trace.add(trace, &span),
            Err(fault) => collector.skip_or_fail(fault),
        })
    }

    /// Hands `keep` each sandbox that the conditions pick, and returns a note on what had none.
    pub fn finish(
        self,
        keep: &mut dyn FnMut(Life, Origin) -> Result<(), Error>,
    ) -> Result<Option<String>, Error> {
        let (mut by_sandbox, mut empty) = (Groups::new(), 0);
        self.by_trace.for_each(|trace, spans| {
            let parts = tree::sandboxes(trace, spans);
            empty += u64::from(parts.is_empty());
            parts.iter().try_for_each(|part| by_sandbox.add(&part.life.name, part))
        })?;
        by_sandbox.for_each(|_, parts: Vec<Part>| match parts.into_iter().reduce(Part::merge) {
            Some(Part { life, meets, place }) if !meets.contains(&false) => keep(life, place),
            _ => Ok(()),
        })?;
        Ok((empty > 0).then(|| {
            format!(
                "Passed over {} with no span of an agent, a model or a tool.",
                words::several(empty, "trace")
            )
        }))
    }
}

impl Part {
    fn merge(mut self, other: Self) -> Self {
        self.meets.iter_mut().zip(other.meets).for_each(|(meets, other)| *meets |= other);
        Self { life: self.life.merge(other.life), ..self }
    }
}

impl Groups {
    fn new() -> Self {
        Self(Sorter::new(|mut a, mut b| decode::<&[u8]>(&mut a).cmp(decode(&mut b))))
    }

    fn add(&mut self, name: &str, item: &impl Serialize) -> Result<(), Error> {
        self.0.push(key_of(name), &(name, item))
    }

    fn for_each<T: DeserializeOwned>(
        self,
        mut visit: impl FnMut(&str, Vec<T>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut sorted, mut name, mut items) = (self.0.finish()?, String::new(), Vec::new());
        let mut watch = MemoryWatch::default();
        while let Some((_, mut bytes)) = sorted.next()? {
            let (next, item): (&str, T) = decode(&mut bytes);
            if next != name && !items.is_empty() {
                visit(&name, std::mem::take(&mut items))?;
            }
            next.clone_into(&mut name);
            items.push(item);
            if items.len().is_multiple_of(super::WATCHED) {
                watch.check()?;
            }
        }
        if items.is_empty() { Ok(()) } else { visit(&name, items) }
    }
}
