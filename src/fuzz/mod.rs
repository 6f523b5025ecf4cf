//! `sim fuzz`: random scenarios with faults, each run with every invariant checked. Some are also
//! recorded and replayed, served to a live program, or damaged and read again.

mod choices;
mod draft;
mod generator;
mod live;
mod recorded;
mod typos;

use std::panic::{AssertUnwindSafe, catch_unwind};

use sandtable_model::facts::{Fact, Observer};
use sandtable_model::random::{Random, Stream};
use sandtable_model::units::Time;
use sandtable_sim::invariants::Checker;

pub use draft::Draft;
pub use generator::scenario;

use crate::error::{Error, ErrorKind};
use crate::folder;
use crate::scenario::{Layers, Scenario};
use crate::simulate::Simulate;

/// A run with this many facts counts as endless. A sound one has under a fortieth of them.
const MAX_FACTS: u64 = 8_000_000;

struct FactCount(u64);

impl Observer for FactCount {
    fn observe(&mut self, _: Time, _: Fact<'_>) {
        self.0 += 1;
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Sound,
    /// The scenario was refused with a clear error, for example because time could never pass.
    Refused(String),
    Faulty(Fault, String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Panic,
    Invariant,
    Endless,
    Undrained,
    Unrepeatable,
    Replay,
    /// Sound input was refused, or damaged input was refused unclearly.
    Refusal,
}

pub fn judge(draft: &Draft) -> Verdict {
    match catch_unwind(AssertUnwindSafe(|| run(draft))) {
        Ok(Ok(verdict)) => verdict,
        Ok(Err(error)) => {
            let what = error.words().0.into();
            match error.kind() {
                ErrorKind::Input => Verdict::Refused(what),
                ErrorKind::Interrupted => Verdict::Faulty(Fault::Endless, what),
                _ => Verdict::Faulty(Fault::Invariant, what),
            }
        }
        Err(panic) => {
            let what = panic.downcast_ref::<String>().map(String::as_str);
            let what = what.or(panic.downcast_ref().copied()).unwrap_or_default();
            Verdict::Faulty(Fault::Panic, format!("it panicked: {what}"))
        }
    }
}

/// Returns a smaller scenario with the same kind of fault.
pub fn shrink(draft: Draft, fault: Fault) -> Draft {
    draft.shrink(|draft| matches!(judge(draft), Verdict::Faulty(found, _) if found == fault))
}

fn run(draft: &Draft) -> Result<Verdict, Error> {
    let text = draft.to_string();
    let layers = crate::presets::layers_from_text(&text)?;
    let scenario = layers.clone().resolve()?;
    let observers = (Checker::new(&scenario.model), FactCount(0));
    let (results, (checker, _)) = scenario.simulate_watched(observers, |_, (_, facts)| {
        (facts.0 < MAX_FACTS)
            .then_some(())
            .ok_or(Error::new(ErrorKind::Interrupted, "the run does not end"))
    })?;
    crate::simulate::verdict(&scenario, checker)?;
    let counts = results.summary.all.sandboxes;
    let (requested, left) = (counts.requested, counts.unfinished);
    let ended = counts.completed + counts.rejected + counts.failed + counts.expired + left;
    Ok(if requested != ended {
        let what = format!("{requested} sandboxes were requested, and {ended} ended");
        Verdict::Faulty(Fault::Invariant, what)
    } else if left > 0 && !draft.has("", "duration") {
        let what = format!("{left} sandboxes still wait after every fault has healed");
        Verdict::Faulty(Fault::Undrained, what)
    } else if crate::presets::layers_from_text(&scenario.resolved().text)?.resolve()?.simulate()?
        != results.summary
    {
        let what = "a second run, of the resolved scenario, gave another summary";
        Verdict::Faulty(Fault::Unrepeatable, what.into())
    } else {
        match use_otherwise(&text, layers, &scenario) {
            Err(error) if error.kind() == ErrorKind::Input => Verdict::Faulty(
                Fault::Refusal,
                format!("its run or its trace was refused: {error}"),
            ),
            judged => judged?,
        }
    })
}

/// Puts a sound scenario to the further use that its seed picks.
fn use_otherwise(text: &str, layers: Layers, scenario: &Scenario) -> Result<Verdict, Error> {
    let mut random = Random::new(Stream::named(scenario.model.seed, &["typos"]));
    typos::in_words(&mut random);
    let kind = scenario.model.seed % 8;
    if ![0, 4].contains(&kind) {
        return Ok(typos::in_a_scenario(text, &mut random));
    }
    let out =
        tempfile::tempdir().map_err(|cause| Error::unwritable(&std::env::temp_dir(), &cause))?;
    let verdict = match kind {
        0 => live::judge(layers, out.path())?,
        _ => recorded::judge(scenario, out.path())?,
    };
    match verdict {
        Verdict::Sound => typos::in_a_trace(&out.path().join(folder::TRACE), &mut random),
        fault => Ok(fault),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shrinking_keeps_only_what_the_fault_needs() {
        let fails =
            |draft: &Draft| draft.has("workloads.t0", "fork") && draft.has("nodes.t0", "cores");
        let large = (0..).map(scenario).find(fails).unwrap();
        let small = large.shrink(fails);
        let keys: Vec<_> =
            small.lines.iter().filter(|line| !line.heals).map(|line| line.key).collect();
        assert_eq!(keys, ["cores", "fork"]);
    }

    #[test]
    fn a_fault_that_never_heals_is_found_not_to_drain() {
        let line = |(table, key, value): (&str, _, _)| draft::Line {
            table: table.into(),
            key,
            value,
            heals: false,
        };
        let lines = [
            ("nodes.n", "cores", "1"),
            ("workloads.w", "count", "1"),
            ("events.e", "crash", "'n'"),
            ("events.e", "for", "'1s'"),
        ];
        let mut draft = Draft { seed: 1, lines: lines.map(line).into() };
        assert_eq!(judge(&draft), Verdict::Sound);
        draft.lines.pop();
        assert!(matches!(judge(&draft), Verdict::Faulty(Fault::Undrained, _)));
    }
}
