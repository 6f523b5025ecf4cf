//! `sim trace fit`.

use std::path::PathBuf;

use super::{Input, import, name};
use crate::cli::{columns, print, tell, text};
use crate::error::Error;
use crate::fit::{self, Likeness, Unit};
use crate::scenario::dotted;
use crate::{folder, trace, words};

/// The rest are in the JSON.
const MOST_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The scenario file to write, which has workloads and no cluster
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Fit only the arrivals, and draw whole sandboxes from a copy of the trace beside that file
    #[arg(long)]
    whole: bool,
    #[command(flatten)]
    input: Input,
}

pub fn fit(Arguments { out, whole, input }: &Arguments) -> Result<(), Error> {
    folder::refuse_to_replace_other(out, fit::HEADING, "which `sim trace fit` did not write")?;
    let copy = out.with_extension("trace.csv");
    let trace = match whole {
        true => import::convert(input, &copy)?,
        false => trace::read(&input.file, &input.reading.options()?)
            .inspect(|it| tell("note", &it.remarks(&input.file)))?,
    };
    let beside = copy.file_name().unwrap_or_default().to_string_lossy();
    let (scenario, fit) = fit::fit(trace, &name(&input.file), whole.then_some((&beside, &copy)))?;
    folder::write_whole(out, &scenario)?;
    if input.json {
        return print(&format!("{:#}\n", serde_json::json!(fit)));
    }
    let mut lines: Vec<_> = fit
        .workloads
        .iter()
        .take(MOST_SHOWN)
        .flat_map(|(name, it)| describe(name, it, *whole))
        .collect();
    if let more @ 1.. = fit.workloads.len().saturating_sub(MOST_SHOWN) {
        lines.push(format!("--json has {} too.", words::several(more as u64, "more workload")));
    }
    let copied = if *whole { format!(" and {}", copy.display()) } else { String::new() };
    lines.push(format!("Wrote {}{copied}. Give it a cluster and a size, as in:", out.display()));
    let first = fit.workloads.keys().next().map_or("", String::as_str);
    let sets = fit
        .workloads
        .keys()
        .take(MOST_SHOWN)
        .map(|name| (name.as_str(), "backend=container"))
        .chain([(first, "count=100000"), (first, "arrivals.poisson=500/s")]);
    let sets = sets.map(|(name, rest)| {
        format!(" --set {}", word(&format!("{}.{rest}", dotted(&["workloads", name]))))
    });
    lines.push(format!(
        "  sim run {} --with dsec{}",
        word(&out.to_string_lossy()),
        sets.collect::<String>()
    ));
    print(&text(&lines))
}

fn describe(name: &str, likeness: &Likeness, is_whole: bool) -> Vec<String> {
    let mut rows =
        vec![["trace / workload", "mean", "p50", "p99", "distance"].map(String::from).to_vec()];
    for it in &likeness.quantities {
        let words = match it.unit {
            Unit::Time => words::seconds,
            Unit::Bytes => words::bytes,
            Unit::Cores | Unit::Count => words::number,
        };
        let pairs = [it.mean, it.p50, it.p99]
            .map(|pair| format!("{} / {}", words(pair.trace), words(pair.workload)));
        rows.push(
            [it.name.into()]
                .into_iter()
                .chain(pairs)
                .chain([format!("{:.3}", it.distance)])
                .collect(),
        );
    }
    let [theirs, ours] =
        [likeness.peak_alive.trace, likeness.peak_alive.workload].map(words::count);
    rows.push(vec!["peak alive".into(), format!("{theirs} / {ours}")]);
    let misses = likeness.misses();
    let mut verdict = vec![match misses.is_empty() {
        true => {
            "It matches the trace: no distance is over 0.1, and no mean is off by over 10%.".into()
        }
        false => format!("It differs from the trace in: {}.", misses.join(", ")),
    }];
    if misses.contains(&"life") && !is_whole {
        verdict
            .push("Each amount is drawn on its own. --whole keeps each sandbox's together.".into());
    }
    if misses.contains(&"peak alive") {
        verdict.push(
            "Arrivals are drawn one by one. `trace.copies` keeps bursts and busy hours.".into(),
        );
    }
    let heading = format!("{name}: {}", words::several(likeness.sandboxes, "sandbox"));
    [
        vec![heading, String::new()],
        columns(&rows),
        vec![String::new()],
        verdict,
        vec![String::new()],
    ]
    .concat()
}

/// Text as one word of a shell's command.
fn word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_./=".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}
