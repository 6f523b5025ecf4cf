//! `sim trace fit`.

use std::path::{Path, PathBuf};

use super::{Input, import, name};
use crate::cli::trace_flags::CpuShare;
use crate::cli::{answer, columns, tell, text};
use crate::error::{Error, ErrorKind};
use crate::fit::{self, Busiest, Check, Comparison, Fit, Pair, Pattern, Request, Unit};
use crate::scenario::{dotted, quote};
use crate::trace::Options;
use crate::trace::reshape::Reshaping;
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
    work: CpuShare,
    #[command(flatten)]
    input: Input,
}

pub fn fit(Arguments { out, whole, work, input }: &Arguments) -> Result<(), Error> {
    folder::refuse_to_replace_other(out, fit::HEADING, "which `sim trace fit` did not write")?;
    let copy = out.with_extension("trace.csv");
    if *whole {
        import::refuse_to_replace(&input.file, &copy)?;
    }
    // An earlier copy within the folder would be read as a part of it.
    let except = copy.canonicalize().ok();
    let options = Options { except, ..input.reading.options()? };
    // A pipe cannot be read a second time, should a copy turn out to be needed.
    let mut files = [&input.file].into_iter().chain(options.join.iter().map(|it| &it.file));
    let (trace, converted) = match *whole || files.any(|it| !trace::is_a_file(it) && !it.is_dir()) {
        true => trace::convert(&input.file, &options).map(|(trace, it)| (trace, Some(it)))?,
        false => (trace::read(&input.file, &options)?, None),
    };
    tell("note", &trace.description.remarks(&input.file));
    let beside = copy.file_name().unwrap_or_default().to_string_lossy();
    let (cpu_share, think) = (work.cpu_share, options.assumed.think);
    let keys = [
        ("cpu_share", work.text().map(|it| quote(&it))),
        ("think", think.map(|it| Unit::Time.write(it.0))),
    ];
    let request = Request {
        source: &name(&input.file),
        copy: &beside,
        whole: *whole,
        reshaping: Reshaping { cpu_share, think, ..Reshaping::default() },
        reshaping_keys: keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
    };
    if trace.sandboxes.whole.outline.steps == 0 && !request.reshaping_keys.is_empty() {
        return Err(Error::input(
            "--cpu-share and --think are for a trace's commands, and this one has none",
        ));
    }
    let (scenario, fit) = fit::fit(&trace, &request)?;
    drop(trace);
    tell("warning", &fit.assumed);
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
    let workload = fit.workloads.iter().find(|(_, it)| !it.differs.is_empty());
    let (what, differs) = match workload {
        _ if !fit.check.differs.is_empty() => ("the fit".into(), &fit.check.differs),
        Some((name, it)) => (format!("the workload `{name}`"), &it.differs),
        None => return Ok(()),
    };
    let message = format!(
        "{what} differs from the trace in: {}; {} says so",
        differs.join(", "),
        out.display()
    );
    Err(Error::new(ErrorKind::Gate, message)
        .help("`sim replay TRACE --copies N` scales the trace itself, with all its bursts"))
}

fn account(fit: &Fit, out: &Path, copy: Option<&Path>) -> Vec<String> {
    let mut lines: Vec<_> =
        fit.workloads.iter().take(MOST_SHOWN).flat_map(|(name, it)| describe(name, it)).collect();
    if let more @ 1.. = fit.workloads.len().saturating_sub(MOST_SHOWN) {
        lines.push(format!("--json has {} too.", words::several(more as u64, "more workload")));
    }
    lines.extend(checked(&fit.check));
    let copied = copy.map(|copy| format!(" and {}", copy.display())).unwrap_or_default();
    lines.push(format!("Wrote {}{copied}. Give it a cluster and a size, as in:", out.display()));
    let backend = |name| format!("{}.backend=container", dotted(&["workloads", name]));
    let backends = fit.workloads.keys().take(MOST_SHOWN).map(|name| backend(name));
    let sets = backends.chain(fit.workloads.iter().take(1).flat_map(|(name, it)| larger(name, it)));
    let sets: String = sets.map(|set| format!(" --set {}", word(&set))).collect();
    lines.push(format!("  sim run {} --with dsec{sets}", word(&out.to_string_lossy())));
    lines
}

/// The keys that make a workload larger.
fn larger(name: &str, comparison: &Comparison) -> Vec<String> {
    let [workload, job] = ["workloads", "jobs"].map(|kind| dotted(&[kind, name]));
    let count = format!("{workload}.count={}", 10 * comparison.sandboxes);
    let tenfold = |per_second: f64| fit::rate((10.0 * per_second).min(1e9));
    let mut keys = match comparison.arrivals {
        Pattern::Poisson | Pattern::Steady => {
            return vec![
                format!("{workload}.count=100000"),
                format!("{workload}.arrivals.poisson=500/s"),
            ];
        }
        Pattern::Bursts => return vec![count],
        Pattern::Recorded => return vec![count, format!("{workload}.draw_from.copies=10")],
        Pattern::Profile { per_second } => {
            vec![count, format!("{workload}.arrivals.poisson={}", tenfold(per_second))]
        }
        Pattern::Job { batch, per_second } => {
            let rate = per_second.map(|it| format!("{job}.rate={}", tenfold(it)));
            [count, format!("{job}.batch={}", 10 * batch)].into_iter().chain(rate).collect()
        }
    };
    keys.extend(comparison.is_in_order().then(|| format!("{workload}.draw_from.copies=10")));
    keys
}

/// Shows the fit beside the replay.
fn checked(check: &Check) -> Vec<String> {
    let memory = check.node.memory_bytes.map(|it| format!(" and {}", words::bytes(it as f64)));
    let node =
        format!("{}{}", words::several(check.node.cores, "core"), memory.unwrap_or_default());
    let (peak, wait) = (check.peak_alive, check.wait_p99_s);
    let rows = [
        [
            "".into(),
            "replay".into(),
            "fit".into(),
            format!("worst of {}", words::several(check.seeds, "seed")),
        ],
        [
            "peak alive".into(),
            words::count(peak.trace),
            words::count(peak.workload),
            words::percent(check.peak_alive_error),
        ],
        [
            format!("p99 wait on {node}"),
            words::seconds(wait.trace),
            words::seconds(wait.workload),
            words::percent(check.wait_p99_error),
        ],
    ];
    let tolerance = words::percent(fit::TOLERANCE);
    let verdict = match &check.differs[..] {
        [] if check.is_within_chance => {
            "The arrivals are Poisson's, and the replay lies among the fit's own seeds, so the errors are chance.".into()
        }
        [] => format!("The fit agrees with the replay within {tolerance}. It was chosen by these two figures, so others may be further off."),
        differs => format!("No fit came within {tolerance} of the replay in: {}.", differs.join(", ")),
    };
    [columns(&rows.map(Vec::from)), vec![String::new(), verdict, String::new()]].concat()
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
    let mut verdict = Vec::from_iter(match &comparison.differs[..] {
        [] => None,
        differs => Some(format!("It differs from the trace in: {}.", differs.join(", "))),
    });
    verdict.extend(match comparison.arrivals {
        Pattern::Poisson | Pattern::Steady => None,
        Pattern::Bursts => Some("Arrivals come in `bursts`. A larger `count` gives more of them, and a larger `size` larger ones.".into()),
        Pattern::Profile { .. } => Some("Arrivals follow a `profile` of the trace's busy times. A rate is the mean over its `period`.".into()),
        Pattern::Recorded => Some("Arrivals are the trace's own, since no simpler form was near enough. A larger `count` repeats them.".into()),
        Pattern::Job { batch, .. } => Some(format!("A job asks for batches of {}, each after it has trained on the last. A larger `count` gives more steps.", words::count(batch))),
    });
    if let Some(shuffle) = comparison.shuffle {
        let unit = match comparison.group {
            1 => "Sandboxes".into(),
            size => format!("Groups of {size} sandboxes"),
        };
        let how = match &comparison.needs_whole[..] {
            _ if shuffle == 1 => ", in its own order".into(),
            _ if comparison.is_in_order() => {
                format!(", in its order but for a shuffle of each {shuffle}")
            }
            [] => String::new(),
            lost => format!(", since amounts drawn one by one differ in: {}", lost.join(", ")),
        };
        verdict.push(format!("{unit} are drawn whole from a copy of the trace{how}."));
    }
    verdict.extend((!verdict.is_empty()).then(String::new));
    let heading = format!("{name}: {}", words::several(comparison.sandboxes, "sandbox"));
    [vec![heading, String::new()], columns(&rows), vec![String::new()], verdict].concat()
}

/// Quotes `text` as one word of a shell command.
fn word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_./=".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', "'\\''")) }
}
