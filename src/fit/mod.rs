//! A workload like a trace, as the text of a scenario.
//!
//! The simplest description is tried first, and is judged by running its very text beside a replay of
//! the trace. Where the two disagree, the description on the next `Rung` takes its place.

mod arrivals;
mod batches;
mod check;
mod comparison;
mod demands;
mod draft;
mod fleet;
mod groups;
mod load;
mod part;
mod sample;
mod shape;

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use sandtable_model::recording::Recording;
use serde::Serialize;

pub use self::arrivals::{Pattern, rate};
use self::check::Reference;
pub use self::check::{Check, TOLERANCE};
pub use self::comparison::{Busiest, Comparison, Pair};
use self::draft::Draft;
pub use self::fleet::fit_fleet;
use self::part::{Part, RUNGS};
pub use self::shape::Unit;
use crate::error::{Error, printable};
use crate::scenario::{FORMAT, quote};
use crate::trace::reshape::Reshaping;
use crate::trace::{Trace, stand_ins, too_many_workloads};

/// The first line of a fitted workload begins so.
pub const HEADING: &str = "# Written by `sim trace fit`";
const MOST_WORKLOADS: usize = 1_000;

/// Keys of a workload or a job, with their values as TOML.
type Keys = Vec<(&'static str, String)>;

/// What is to be fitted, beyond the trace.
pub struct Request<'a> {
    /// What messages call the trace.
    pub source: &'a str,
    /// The name of the imported trace beside the scenario, from which sandboxes may be drawn.
    pub copy: &'a str,
    /// Whether they must be drawn from that.
    pub whole: bool,
    /// What the user has set of what the trace lacks, and the same as keys of a `draw_from`.
    pub reshaping: Reshaping,
    pub reshaping_keys: Keys,
}

/// What `sim trace fit --json` prints.
#[derive(Serialize)]
pub struct Fit {
    pub format: u32,
    pub check: Check,
    /// What the trace lacks and was assumed, in one sentence each.
    pub assumed: Vec<String>,
    pub workloads: BTreeMap<String, Comparison>,
}

/// Returns the text of the scenario, and how it compares with the trace.
pub fn fit(trace: &Trace, request: &Request<'_>) -> Result<(String, Fit), Error> {
    let all = &trace.sandboxes.parts;
    if let Some(command) = trace.sandboxes.whole.untold() {
        let command = printable(&command, 60);
        return Err(Error::input(format!(
            "the trace does not say what the command `{command}` costs"
        )));
    } else if all.len() > MOST_WORKLOADS {
        return Err(too_many_workloads(all.len(), MOST_WORKLOADS, "a fit"));
    }
    let played = |it: &Recording| request.reshaping.apply(it).expect("a fit moves no arrival");
    let mut parts = Vec::new();
    for (name, (start, recording)) in all {
        let recording = match recording.is_served() {
            true => stand_ins::keep_only_commands(recording)?,
            false => Recording::clone(recording),
        };
        let recording = played(&recording);
        // `draw_from` is a table even for one workload, so that `--set` can add to it.
        let mut draw_from = vec![("file", quote(request.copy))];
        draw_from.extend((all.len() > 1).then(|| ("workload", quote(name))));
        draw_from.extend(request.reshaping_keys.clone());
        parts.push((name, *start, recording.into(), draw_from));
    }
    let search = || {
        let parts = parts.into_iter().map(|it| Part::new(it, request.whole, all.len() as u64));
        nearest(&parts.collect::<Result<Vec<_>, _>>()?)
    };
    let (drafts, mut fit) = search().map_err(|error| {
        error
            .without_place()
            .during(&format!("no workload can be like the trace `{}`", request.source))
    })?;
    let has_assumed_times = !trace.description.assumptions.is_empty();
    fit.assumed = played(&trace.sandboxes.whole).assumptions;
    let mut text = format!("{HEADING} from {}.\n", printable(request.source, 200));
    fit.assumed.iter().for_each(|sentence| _ = writeln!(text, "# {}", printable(sentence, 1_000)));
    let _ = writeln!(text, "format = {FORMAT}");
    for (draft, comparison) in drafts.iter().zip(fit.workloads.values()) {
        let differs = [&comparison.differs[..], &fit.check.differs].concat();
        text += &draft.text(&differs, has_assumed_times);
    }
    Ok((text, fit))
}

/// Returns the first description of all `parts` that agrees with their replay, or else the nearest.
fn nearest(parts: &[Part]) -> Result<(Vec<Draft>, Fit), Error> {
    let reference = Reference::new(parts.iter().map(Part::replay).collect())?;
    let (mut best, mut tried) = (None::<(_, _, Fit)>, HashSet::new());
    for rung in RUNGS {
        let drafts: Vec<_> = parts.iter().map(|part| part.draft(rung)).collect();
        if !tried.insert(drafts.iter().map(|it| it.text(&[], false)).collect::<String>()) {
            continue;
        }
        let (check, loads) = reference.compare(&drafts)?;
        let compared = parts.iter().zip(&drafts).zip(loads);
        let workloads: BTreeMap<_, _> = compared
            .map(|((part, draft), load)| (draft.name.clone(), part.comparison(draft, load)))
            .collect();
        let rank = (check.excess(), workloads.values().map(|it| it.differs.len()).sum::<usize>());
        // A richer description must be good, or else clearly nearer.
        let is_nearer = |(excess, misses): (f64, usize)| {
            rank.0 < 0.8 * excess || rank.0 <= excess && rank.1 < misses
        };
        if best.as_ref().is_none_or(|(best, ..)| is_nearer(*best)) {
            best = Some((rank, drafts, Fit { format: 1, check, assumed: Vec::new(), workloads }));
        }
        if rank == (0.0, 0) {
            break;
        }
    }
    Ok(best.map(|(_, drafts, fit)| (drafts, fit)).expect("the first rung is always tried"))
}
