//! `sim sweep`.

use std::path::{Path, PathBuf};

use super::arguments::{Changes, Threads, stem};
use super::progress::Meter;
use super::trace_flags::Replayed;
use super::{answer, columns, print, tell, text};
use crate::error::Error;
use crate::folder::{self, Folder};
use crate::scenario::Scenario;
use crate::study::Runner;
use crate::study::sweep::{Array, Grid, MOST_COLUMNS, Shard, Sweep, Table, first_figures};
use crate::{report, words};

#[derive(clap::Args)]
pub struct Arguments {
    /// The scenario file
    scenario: PathBuf,
    /// A key and its values: A,B,C, or a range LOW..HIGH, LOW..HIGH:STEP or LOW..HIGH:xFACTOR; repeats
    #[arg(long, value_name = "KEY=VALUES")]
    vary: Vec<String>,
    #[command(flatten)]
    changes: Changes,
    /// How many seeds for each combination, counting up from the seed
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    seeds: u32,
    /// The figures to draw, of which the first four are printed; runs.csv holds all [default: those with goals, and the latencies]
    #[arg(long, value_name = "FIGURES", value_delimiter = ',')]
    show: Vec<String>,
    /// Write every figure into sweep.csv and sweep.json, and a row for each figure into runs.csv
    #[arg(long)]
    long: bool,
    #[command(flatten)]
    threads: Threads,
    /// Where results go [default: reports/NAME-sweep, with a suffix for each key, --with and --set]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print the result as JSON, with every figure, and nothing else
    #[arg(long)]
    json: bool,
    /// Run as a Slurm job array of this many tasks, and wait for it
    #[arg(long, value_name = "TASKS", value_parser = clap::value_parser!(u32).range(1..))]
    slurm: Option<u32>,
    /// An option for sbatch, as in --sbatch=--partition=cpu; repeats
    #[arg(long, value_name = "OPTION", requires = "slurm", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// Make only this share of the runs, as in 2/8; the same command without it gathers them
    #[arg(long, value_name = "I/N", value_parser = shard, overrides_with = "shard")]
    shard: Option<Shard>,
    #[command(flatten)]
    replayed: Replayed,
}

const FILES: [&str; 4] = [folder::SWEEP, folder::SWEEP_TIDY, folder::SWEEP_RUNS, folder::REPORT];
const MOST_LINES: usize = 60;

pub fn sweep(arguments: &Arguments) -> Result<(), Error> {
    let Arguments { scenario: path, changes, replayed, .. } = arguments;
    let grid =
        Grid::new(replayed.lay_over(path, changes)?, &arguments.vary, arguments.seeds as usize)?;
    let (name, first) = (stem(path), grid.scenario(0)?);
    let shown = shown(&arguments.show, &first, &grid.scenario(grid.points() - 1)?)?;
    let out = arguments.out.clone().unwrap_or_else(|| {
        let keys = grid.axes.iter().map(|axis| axis.key.clone());
        folder::default_path(
            &format!("{name}-sweep"),
            &keys.chain(replayed.names()).chain(changes.names(None)).collect::<Vec<_>>(),
        )
    });
    let meter = Meter::new();
    let sweep =
        Sweep::new(&grid, Runner { threads: arguments.threads.count(), watch: &meter }, &out)?;
    tell("note", &sweep.notes);
    if let Some(shard @ Shard { number, of }) = arguments.shard {
        let made = sweep.run_shard(shard)?;
        return print(&match arguments.json {
            true => format!(
                "{:#}\n",
                serde_json::json!({ "format": 1, "shard": number, "of": of, "runs": made })
            ),
            false => {
                format!("Shard {number} of {of} made {}.\n", words::several(made as u64, "run"))
            }
        });
    }
    let mut folder = Folder::open(&out, &FILES, &first.resolved(), &first.files, false)?;
    tell("note", &folder.displaces(folder::SWEEP));
    let array = arguments.slurm.map(|tasks| Array {
        tasks: tasks as usize,
        options: &arguments.sbatch,
        arguments: std::env::args_os().skip(2).collect(),
    });
    let table = sweep.run(array.as_ref())?;
    let shown = if arguments.show.is_empty() { table.notable(&shown) } else { shown };
    let only = (!arguments.long).then_some(&shown[..]);
    folder.stream(folder::SWEEP, |out| table.write_json(only, out))?;
    folder.stream(folder::SWEEP_TIDY, |out| table.write_tidy(only, out))?;
    folder.stream(folder::SWEEP_RUNS, |out| match arguments.long {
        true => table.write_long_runs(out),
        false => table.write_runs(out),
    })?;
    folder.write(folder::REPORT, &report::sweep(&name, &first, &table, &shown))?;
    folder.commit()?;
    sweep.finish();
    drop(meter);
    tell("warning", &table.cautions());
    answer(
        arguments.json,
        |out| table.write_json(None, out),
        || text(&lines(&name, &table, &shown, &out)),
    )
}

/// The figures that were asked for, or else those with goals.
fn shown(asked: &[String], first: &Scenario, last: &Scenario) -> Result<Vec<String>, Error> {
    let known = &first.figure_names() | &last.figure_names();
    match asked.iter().find(|name| !known.contains(*name)) {
        Some(name) => {
            Err(Error::input(format!("`--show` names `{name}`, which is no figure of the summary"))
                .suggest(name, &known))
        }
        None if asked.is_empty() => {
            Ok(first.goals.iter().map(|goal| goal.figure.clone()).collect())
        }
        None => Ok(asked.to_vec()),
    }
}

fn lines(name: &str, table: &Table<'_>, shown: &[String], out: &Path) -> Vec<String> {
    let (grid, (shown, left_out)) = (table.grid, first_figures(shown, MOST_COLUMNS));
    let (points, seeds) =
        (words::several(grid.points() as u64, "point"), words::several(grid.seeds as u64, "seed"));
    let means = if grid.seeds > 1 { ", as means with their 95% intervals" } else { "" };
    let mut lines = vec![format!("{name}: {points} over {seeds}{means}"), String::new()];
    lines.extend(columns(&table.rows(shown).take(MOST_LINES + 1).collect::<Vec<_>>()));
    lines.extend(
        (grid.points() > MOST_LINES).then(|| format!("  … and the rest in {}", folder::SWEEP_TIDY)),
    );
    lines.extend(left_out.map(|sentence| format!("  {sentence}")));
    lines.extend([String::new(), format!("Report: {}", out.join(folder::REPORT).display())]);
    lines
}

fn shard(text: &str) -> Result<Shard, String> {
    let parts =
        text.split_once('/').and_then(|(number, of)| number.parse().ok().zip(of.parse().ok()));
    let shard = parts.filter(|(number, of)| (1..=*of).contains(number));
    shard.map(|(number, of)| Shard { number, of }).ok_or("must be I/N, with I from 1 to N".into())
}
