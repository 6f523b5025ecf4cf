//! `sim validate`.

use std::path::PathBuf;

use super::arguments::Threads;
use super::progress::Meter;
use super::{columns, print, text};
use crate::error::{Error, ErrorKind};
use crate::folder::{self, Folder};
use crate::report;
use crate::study::Runner;
use crate::validate::{Row, Validation};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    threads: Threads,
    /// Where the report goes
    #[arg(long, value_name = "DIR", default_value = "reports/validate")]
    out: PathBuf,
    /// Print the rows as JSON, and nothing else
    #[arg(long)]
    json: bool,
}

pub fn validate(Arguments { threads, out, json: as_json }: &Arguments) -> Result<(), Error> {
    let (mut folder, meter) = (Folder::for_report(out, folder::VALIDATION)?, Meter::new());
    let validation = Validation::run(Runner { threads: threads.count(), watch: &meter })?;
    drop(meter);
    let json = format!("{:#}\n", serde_json::json!(validation));
    folder.write(folder::VALIDATION, &json)?;
    folder.write(folder::REPORT, &report::validation(&validation))?;
    folder.commit()?;
    let head = Validation::COLUMNS.map(str::to_lowercase).to_vec();
    let mut lines = columns(
        &[head].into_iter().chain(validation.rows.iter().map(Row::cells)).collect::<Vec<_>>(),
    );
    let report = format!("Report: {}", out.join(folder::REPORT).display());
    lines.extend([String::new(), validation.verdict(), String::new(), report]);
    print(&if *as_json { json } else { text(&lines) })?;
    let off = validation.rows.iter().filter(|row| row.within == Some(false));
    let off: Vec<_> = off.map(|row| row.id.as_str()).collect();
    if off.is_empty() {
        Ok(())
    } else {
        Err(Error::new(ErrorKind::Gate, format!("beyond the tolerance: {}", off.join(", "))))
    }
}
