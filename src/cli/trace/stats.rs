//! `sim trace stats`.

use std::path::{Path, PathBuf};

use super::{Input, name};
use crate::cli::{print, tell, text};
use crate::error::Error;
use crate::folder::{self, Folder};
use crate::trace::{self, Description};
use crate::{report, words};

const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const MOST_BARS: usize = 60;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the report goes [default: reports/NAME-trace; with --json, nowhere]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    input: Input,
}

pub fn describe(Arguments { out, input }: &Arguments) -> Result<(), Error> {
    let (trace, name) =
        (trace::describe(&input.file, &input.reading.options()?)?, name(&input.file));
    super::tell_of(&trace, &input.file);
    let report = match out {
        Some(out) => Some(draw(&name, &trace, out)?),
        None if input.json => None,
        // The figures are of use also where nothing can be written.
        None => draw(
            &name,
            &trace,
            &folder::default_path(&format!("{name}-trace"), &input.reading.names()),
        )
        .inspect_err(|error| tell("note", &[format!("no report: {}", error.words().0)]))
        .ok(),
    };
    if input.json {
        return print(&format!("{:#}\n", serde_json::json!(trace.stats)));
    }
    let heading = format!("{}: read as `{}`", input.file.display(), trace.stats.trace_format);
    let report = report.map(|path| vec![String::new(), format!("Report: {}", path.display())]);
    print(&text(
        &[vec![heading, String::new()], facts(&trace), report.unwrap_or_default()].concat(),
    ))
}

fn draw(name: &str, trace: &Description, out: &Path) -> Result<PathBuf, Error> {
    let mut folder = Folder::for_report(out, folder::REPORT)?;
    folder.write(folder::REPORT, &report::trace(name, trace))?;
    folder.commit().map(|()| out.join(folder::REPORT))
}

fn facts(trace: &Description) -> Vec<String> {
    let (stats, overview) = (&trace.stats, &trace.overview);
    let groups = || overview.bins.chunks(overview.bins.len().div_ceil(MOST_BARS).max(1));
    let arrivals = groups().map(|group| group.iter().map(|bin| bin.arrivals).sum());
    let alive = groups().filter_map(|group| group.iter().map(|bin| bin.most_alive).max());
    let lives = overview.lives.spread();
    let lives = [("p50", lives.p50), ("p90", lives.p90), ("p99", lives.p99), ("max", lives.max)];
    let lives: Option<Vec<_>> =
        lives.iter().map(|(name, it)| Some(format!("{name} {}", words::seconds((*it)?)))).collect();
    let total = |count: u64, seconds: f64| {
        let mean = words::seconds(seconds / count.max(1) as f64);
        format!(
            "{}, lasting {mean} on average and {} in all",
            words::count(count),
            words::seconds(seconds)
        )
    };
    let facts = [
        ("sandboxes", Some(total(stats.sandboxes, stats.sandbox_seconds))),
        ("workloads", Some(trace.workloads.join(", ")).filter(|names| !names.is_empty())),
        ("span", Some(words::seconds(stats.span_s))),
        ("at the peak", Some(format!("{} alive", words::count(stats.peak_alive)))),
        ("commands", (stats.commands > 0).then(|| total(stats.commands, stats.command_seconds))),
        (
            "turns",
            (stats.turns > 0).then(|| {
                format!(
                    "{}, with {}",
                    words::count(stats.turns),
                    words::several(stats.tokens, "token")
                )
            }),
        ),
        ("lifetimes", lives.map(|lives| lives.join(", "))),
        ("arrivals", Some(bars(arrivals.collect()))),
        ("alive", Some(bars(alive.collect()))),
    ];
    facts.into_iter().filter_map(|(label, text)| Some(format!("  {label:<15}{}", text?))).collect()
}

/// One character for each value, blank only for 0.
fn bars(values: Vec<u64>) -> String {
    let most = values.iter().copied().max().unwrap_or(0).max(1);
    let bars: String =
        values.iter().map(|value| BARS[(value * 8).div_ceil(most) as usize]).collect();
    format!("│{bars}│")
}
