//! `sim compare`.

use std::path::{Path, PathBuf};

use super::arguments::folder_name;
use super::{answer, tell};
use crate::error::{Error, printable};
use crate::folder::{self, Folder};
use crate::report;
use crate::twin::comparison::{Comparison, Row, Run};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder of a run
    a: PathBuf,
    /// The folder of the run to hold it against; where only one is real, that is the reference
    b: PathBuf,
    /// Where the report goes [default: reports/A-vs-B]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the result as JSON, and nothing else
    #[arg(long)]
    json: bool,
}

pub fn compare(arguments: &Arguments) -> Result<(), Error> {
    let load = |path: &Path| Run::load(folder_name(path), path);
    let (mut subject, mut reference) = (load(&arguments.a)?, load(&arguments.b)?);
    let title = format!("{}-vs-{}", subject.name, reference.name);
    if subject.summary.real.is_some() && reference.summary.real.is_none() {
        std::mem::swap(&mut subject, &mut reference);
    }
    let out = arguments.out.clone().unwrap_or_else(|| folder::default_path(&title, &[]));
    show(&title, &subject, &[reference], &out, arguments.json).map(drop)
}

/// Compares the runs, writes that into `out`, and prints it.
pub fn show(
    title: &str,
    subject: &Run,
    references: &[Run],
    out: &Path,
    as_json: bool,
) -> Result<Comparison, Error> {
    let comparison = Comparison::new(subject, references);
    let mut folder = Folder::for_report(out, folder::COMPARISON)?;
    let json = format!("{:#}\n", serde_json::json!(comparison));
    folder.write(folder::COMPARISON, &json)?;
    folder.write(folder::REPORT, &report::comparison(title, &comparison, subject, references))?;
    folder.commit()?;
    tell("warning", &comparison.warnings);
    answer(as_json, |out| write!(out, "{json}"), || text(&comparison, out))?;
    Ok(comparison)
}

fn text(comparison: &Comparison, out: &Path) -> String {
    let Comparison { subject, reference, .. } = comparison;
    let columns = comparison.columns();
    let line = |cells: Vec<String>| {
        let label = format!("  {:<20}", cells[0]);
        cells[1..].iter().fold(label, |line, cell| format!("{line}{cell:>12}"))
    };
    let rows =
        |rows: &[Row]| rows.iter().map(|row| line(row.cells(columns.len()))).collect::<Vec<_>>();
    let against = match reference.runs {
        1 => format!("{} ({})", reference.name, reference.world),
        runs => format!("the median of {runs} runs on {}", reference.world),
    };
    let under = |heading: String, it: &[Row]| [vec![heading], rows(it)].concat();
    let Comparison { figures, phases, hosts, explanation, .. } = comparison;
    let paragraphs = [
        vec![format!("{} ({}) against {against}", subject.name, subject.world)],
        under(line(columns.iter().map(|head| (*head).into()).collect()), figures),
        rows(&comparison.outcomes),
        if phases.is_empty() { Vec::new() } else { under("  mean time in".into(), phases) },
        hosts.iter().flat_map(|(name, it)| under(format!("  on {name}"), it)).collect(),
        explanation.iter().cloned().chain(comparison.provenance().map(String::from)).collect(),
        vec![format!("Report: {}", out.join(folder::REPORT).display())],
        vec![comparison.verdict.clone()],
    ];
    let paragraphs = paragraphs.iter().filter(|lines| !lines.is_empty());
    let paragraph = |lines: &Vec<String>| {
        lines.iter().map(|line| printable(line, 500) + "\n").collect::<String>()
    };
    paragraphs.map(paragraph).collect::<Vec<_>>().join("\n")
}
