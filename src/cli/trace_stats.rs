//! `sim trace stats`.

use super::arguments::Stats;
use super::{print, tell};
use crate::error::{Error, printable};
use crate::{trace, words};

pub fn describe(arguments: &Stats) -> Result<(), Error> {
    let trace = trace::read(&arguments.file, &arguments.reading.options()?)?;
    let stats = trace.stats();
    tell("note", &trace.notes);
    if stats.skipped_rows > 0 {
        tell("note", &[format!("left out {}", words::several(stats.skipped_rows, "row"))]);
    }
    if arguments.json {
        return print(&format!("{:#}\n", serde_json::json!(stats)));
    }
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
        ("workloads", Some(trace.workloads().join(", ")).filter(|names| !names.is_empty())),
        ("span", Some(words::seconds(stats.span_s))),
        ("at the peak", Some(format!("{} alive", words::count(stats.peak_alive)))),
        ("commands", (stats.commands > 0).then(|| total(stats.commands, stats.command_seconds))),
    ];
    let heading = format!("{}: read as `{}`", arguments.file.display(), stats.trace_format);
    let lines =
        facts.into_iter().filter_map(|(label, text)| Some(format!("  {label:<15}{}", text?)));
    print(
        &[heading, String::new()]
            .into_iter()
            .chain(lines)
            .map(|line| printable(&line, 300) + "\n")
            .collect::<String>(),
    )
}
