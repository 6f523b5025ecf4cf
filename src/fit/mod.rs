//! A workload with a trace's distributions, as the text of a scenario.

mod likeness;
mod shape;

use std::fmt::Write;

use sandtable_model::recording::{Recorded, Recording, Step};
use sandtable_model::units::Span;

pub use self::likeness::{Fit, Likeness};
pub use self::shape::Unit;
use self::shape::{Sample, distance, shape};
use crate::error::{Error, printable};
use crate::scenario::{FORMAT, dotted, quote};
use crate::trace::Trace;

/// The first line of a fitted workload begins so.
pub const HEADING: &str = "# Written by `sim trace fit`";
const MOST_WORKLOADS: usize = 1_000;

/// The text of the scenario, and how like the trace it is. `whole` is the trace, in our format, to
/// draw whole sandboxes from: its name beside the scenario, and where it is now.
pub fn fit(
    trace: Trace,
    source: &str,
    whole: Option<(&str, &std::path::Path)>,
) -> Result<(String, Fit), Error> {
    if let Some(command) = trace.recording.untold() {
        return Err(Error::input(format!(
            "the trace does not say what the command `{}` costs",
            printable(command, 60)
        )));
    } else if trace.workloads().len() > MOST_WORKLOADS {
        return Err(Error::input("the trace has more than the limit of 1,000 workloads to fit"));
    }
    let parts = trace.split();
    let write = |file: Option<&str>| {
        let mut text = format!("{HEADING} from {}.\nformat = {FORMAT}\n", printable(source, 200));
        for (name, (start, recording)) in &parts {
            let mut keys = vec![("count", recording.sandboxes.len().to_string())];
            keys.extend((*start > Span::ZERO).then(|| ("start", Unit::Time.write(start.0))));
            keys.extend(arrivals(recording).map(|form| ("arrivals", form)));
            match file.map(quote) {
                Some(file) if parts.len() > 1 => keys.push((
                    "draw_from",
                    format!("{{ file = {file}, workload = {} }}", quote(name)),
                )),
                // A table, so that `--set` can add a `cpu_share`.
                Some(file) => keys.push(("draw_from", format!("{{ file = {file} }}"))),
                None => keys.extend(demands(recording)),
            }
            let _ = writeln!(text, "\n[{}]", dotted(&["workloads", name]));
            keys.iter().for_each(|(key, value)| _ = writeln!(text, "{key} = {value}  # measured"));
        }
        text
    };
    // It is judged by what a run would draw from the very text, on any cluster.
    let file = whole.map(|(_, path)| path.to_string_lossy());
    let scenario = crate::presets::layers_from_text(&write(file.as_deref()))
        .and_then(|layers| layers.with_text("nodes.any.cores = 1")?.resolve())
        .map_err(|error| {
            error.without_place().during(&format!("no workload can be like the trace `{source}`"))
        })?;
    Ok((write(whole.map(|(name, _)| name)), Fit::of(&parts, &scenario.model)))
}

/// `None` if all arrive at once.
fn arrivals(recording: &Recording) -> Option<String> {
    let gaps = Sample::new(
        recording.sandboxes.windows(2).map(|pair| (pair[1].arrival - pair[0].arrival).0),
    );
    let mean = gaps.mean().filter(|&mean| mean > 0.0)?;
    let exponential =
        (0..10_000).map(|at| (-mean * libm::log(1.0 - (f64::from(at) + 0.5) / 1e4)) as u64);
    // The Kolmogorov-Smirnov test at 5%, with Lilliefors's bound for a mean taken from the sample.
    let noise = (1.06 / (gaps.len() as f64).sqrt()).max(0.01);
    Some(
        match gaps.len() >= 30 && mean >= 1.0 && distance(&gaps, &Sample::new(exponential)) <= noise
        {
            true => {
                let rate = 1e9 / mean;
                let places = (5 - libm::floor(libm::log10(rate)) as i32).max(0) as usize;
                format!("{{ poisson = \"{rate:.places$}/s\" }}")
            }
            false => format!("{{ every = {} }}", shape(&gaps, Unit::Time)?),
        },
    )
}

/// The keys that say what a sandbox asks for.
fn demands(recording: &Recording) -> Vec<(&'static str, String)> {
    let all = &recording.sandboxes;
    let of_sandboxes = |unit, value: fn(&Recorded) -> Option<u64>| {
        shape(&Sample::new(all.iter().filter_map(value)), unit)
    };
    let of_steps = |unit, usual: u64, value: fn(&Step) -> u64| {
        let sample = Sample::new(recording.steps.iter().map(value));
        shape(&sample, unit).filter(|_| sample.mean() != Some(usual as f64))
    };
    let has_steps = !recording.steps.is_empty();
    let lifetime = match has_steps {
        false => {
            of_sandboxes(Unit::Time, |it| Some(it.lifetime.unwrap_or_default().max(it.linger).0))
        }
        true if all.iter().all(|it| it.lifetime.is_none()) => None,
        true => of_sandboxes(Unit::Time, |it| Some(it.lifetime.unwrap_or_default().0)),
    };
    let thinks = Sample::new(all.iter().flat_map(|sandbox| {
        thinks(recording.steps_of(sandbox).iter().map(|it| it.think), sandbox.linger)
    }));
    let counts_steps = has_steps && !all.iter().all(|it| it.repeats);
    let keys = [
        ("cpu", of_sandboxes(Unit::Cores, |it| Some(it.cpu?.0))),
        ("memory", of_sandboxes(Unit::Bytes, |it| Some(it.memory?.0))),
        ("lifetime", lifetime),
        (
            "steps",
            of_sandboxes(Unit::Count, |it| Some(it.steps.len() as u64)).filter(|_| counts_steps),
        ),
        ("think", shape(&thinks, Unit::Time).filter(|_| thinks.mean() > Some(0.0))),
        ("exec.cpu", of_steps(Unit::Time, 0, |it| it.cpu.0)),
        // A workload with no key of `exec` would have no commands to repeat.
        ("exec.wait", of_steps(Unit::Time, 0, |it| it.wait.0).or(has_steps.then(|| "0".into()))),
        ("exec.threads", of_steps(Unit::Count, 1, |it| it.threads.into())),
    ];
    keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// A workload has no key for the idle time after the last command, so that joins the first think.
fn thinks(thinks: impl Iterator<Item = Span>, linger: Span) -> impl Iterator<Item = u64> {
    thinks
        .enumerate()
        .map(move |(at, think)| if at == 0 { (think + linger).min(Span::LIMIT).0 } else { think.0 })
}
