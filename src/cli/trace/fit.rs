//! `sim trace fit`.

use std::path::{Path, PathBuf};

use super::{Input, import, name};
use crate::cli::{answer, columns, tell, text};
use crate::error::{Error, ErrorKind};
use crate::fit::{self, Busiest, Comparison, Fit, Pair, Pattern, Unit};
use crate::scenario::dotted;
use crate::trace::{Options, Purpose};
use crate::{folder, trace, words};

/// This many workloads are printed. The rest are only in the JSON.
const MOST_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// The scenario file to write, which has workloads and no cluster
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Fit only the arrivals, and draw whole sandboxes from a copy of the trace beside that file
    /// [default: where amounts drawn one by one would not be like the trace]
    #[arg(long)]
    whole: bool,
    #[command(flatten)]
    input: Input,
}

pub fn fit(Arguments { out, whole, input }: &Arguments) -> Result<(), Error> {
    folder::refuse_to_replace_other(out, fit::HEADING, "which `sim trace fit` did not write")?;
    let copy = out.with_extension("trace.csv");
    if *whole {
        import::refuse_to_replace(&input.file, &copy)?;
    }
    // An earlier copy within the folder would be read as a part of it.
    let except = copy.canonicalize().ok();
    let options = Options { except, purpose: Purpose::Fit, ..input.reading.options()? };
    // A pipe cannot be read a second time, should a copy turn out to be needed.
    let (trace, converted) = match *whole || !trace::is_a_file(&input.file) && !input.file.is_dir()
    {
        true => trace::convert(&input.file, &options).map(|(trace, it)| (trace, Some(it)))?,
        false => (trace::read(&input.file, &options)?, None),
    };
    tell("note", &trace.remarks(&input.file));
    let beside = copy.file_name().unwrap_or_default().to_string_lossy();
    let (scenario, fit) = fit::fit(trace, &name(&input.file), &beside, *whole)?;
    let is_copied = fit.workloads.values().any(|it| it.whole);
    if is_copied {
        import::refuse_to_replace(&input.file, &copy)?;
        let converted =
            converted.map_or_else(|| trace::convert(&input.file, &options).map(|it| it.1), Ok)?;
        folder::stream_whole(&copy, |mut file| {
            let copied = converted.bytes().and_then(|mut it| std::io::copy(&mut it, &mut file));
            copied.map_err(|cause| Error::unwritable(&copy, &cause))
        })?;
    }
    folder::write_whole(out, &scenario)?;
    let json = |out: &mut dyn std::io::Write| writeln!(out, "{:#}", serde_json::json!(fit));
    answer(input.json, json, || text(&account(&fit, out, is_copied.then_some(&copy))))?;
    match fit.workloads.iter().find(|(_, it)| !it.differs.is_empty()) {
        None => Ok(()),
        Some((name, it)) => Err(Error::new(
            ErrorKind::Gate,
            format!(
                "the workload `{name}` differs from the trace in: {}; {} says so",
                it.differs.join(", "),
                out.display()
            ),
        )
        .help("`sim replay TRACE --copies N` scales the trace itself, with all its bursts")),
    }
}

fn account(fit: &Fit, out: &Path, copy: Option<&Path>) -> Vec<String> {
    let mut lines: Vec<_> =
        fit.workloads.iter().take(MOST_SHOWN).flat_map(|(name, it)| describe(name, it)).collect();
    if let more @ 1.. = fit.workloads.len().saturating_sub(MOST_SHOWN) {
        lines.push(format!("--json has {} too.", words::several(more as u64, "more workload")));
    }
    let copied = copy.map(|copy| format!(" and {}", copy.display())).unwrap_or_default();
    lines.push(format!("Wrote {}{copied}. Give it a cluster and a size, as in:", out.display()));
    let sets = fit.workloads.keys().take(MOST_SHOWN).map(|name| (name, "backend=container".into()));
    let larger = fit.workloads.iter().take(1).flat_map(|(name, it)| {
        let sets = match it.pattern {
            Pattern::Steady => vec!["count=100000".into(), "arrivals.poisson=500/s".into()],
            Pattern::Bursts => vec![format!("count={}", 10 * it.sandboxes)],
            Pattern::Profile { per_second } => vec![
                format!("count={}", 10 * it.sandboxes),
                format!("arrivals.poisson={}", fit::rate(10.0 * per_second)),
            ],
        };
        sets.into_iter().map(move |set: String| (name, set))
    });
    let sets = sets.chain(larger);
    let sets = sets.map(|(name, rest)| {
        format!(" --set {}", word(&format!("{}.{rest}", dotted(&["workloads", name]))))
    });
    lines.push(format!(
        "  sim run {} --with dsec{}",
        word(&out.to_string_lossy()),
        sets.collect::<String>()
    ));
    lines
}

fn describe(name: &str, comparison: &Comparison) -> Vec<String> {
    let mut rows =
        vec![["trace / workload", "mean", "p50", "p99", "distance"].map(String::from).to_vec()];
    for it in &comparison.quantities {
        let words = match it.unit {
            Unit::Time => words::seconds,
            Unit::Bytes => words::bytes,
            Unit::Cores | Unit::Count => words::number,
            Unit::CoreSeconds => |value| format!("{} core-s", words::number(value)),
            Unit::MibSeconds => |value| format!("{}-s", words::bytes(value * 1_048_576.0)),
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
    let counts =
        |it: Pair<u64>| format!("{} / {}", words::count(it.trace), words::count(it.workload));
    let Busiest { within_s, most } = comparison.peak_arrivals;
    rows.push(vec!["peak alive".into(), counts(comparison.peak_alive)]);
    rows.push(vec![format!("peak arrivals in {}", words::seconds(within_s)), counts(most)]);
    let mut verdict = vec![match &comparison.differs[..] {
        [] if comparison.pattern == Pattern::Steady => "It matches the trace.".into(),
        [] => "It matches the trace in its sandboxes, its peaks and its mean gap.".into(),
        differs => format!("It differs from the trace in: {}.", differs.join(", ")),
    }];
    if !comparison.needs_whole.is_empty() {
        verdict.push(format!(
            "Sandboxes are drawn whole from a copy of the trace, since amounts drawn one by one differ in: {}.",
            comparison.needs_whole.join(", ")
        ));
    }
    verdict.extend(match comparison.pattern {
        Pattern::Steady => None,
        Pattern::Bursts => Some("Arrivals come in `bursts`. A larger `count` gives more of them, and a larger `size` larger ones.".into()),
        Pattern::Profile { .. } => Some("Arrivals follow a `profile` of the trace's busy times. A rate is the mean over its `period`.".into()),
    });
    let heading = format!("{name}: {}", words::several(comparison.sandboxes, "sandbox"));
    [
        vec![heading, String::new()],
        columns(&rows),
        vec![String::new()],
        verdict,
        vec![String::new()],
    ]
    .concat()
}

/// Quotes `text` as one word of a shell command.
fn word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_./=".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}
