//! How fast a trace is read, against a bare loop of the `csv` crate, and how much memory each command
//! takes for a long one whose rows are in no order. `ROWS=100000000` sets its length.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use sandtable_config::trace::{self, Options};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const LIST: &str = "sandbox,arrival_s,duration_s,cpu,memory_mib";
const TIMED_ROWS: u64 = 5_000_000;
const ROUNDS: usize = 5;

/// A hundred arrive each second, and live up to ten minutes, so 30,000 are alive.
fn sandbox(n: u64) -> String {
    let start = 1_780_000_000.0 + n as f64 / 100.0;
    format!("sandbox-{n},{start:.3},{}.125,{},2048\n", n * 7 % 600, 1 + n % 4)
}

/// Each sandbox has a create, three commands and a stop.
fn operation(n: u64) -> String {
    let (sandbox, step) = (n / 5, n % 5);
    let op = ["create", "exec", "exec", "exec", "stop"][step as usize];
    let start = 1_780_000_000.0 + sandbox as f64 / 100.0 + 20.0 * step as f64;
    format!("sandbox-{sandbox},{op},{start:.3},{:.3},0.25\n", start + 1.5)
}

fn write(path: &Path, header: &str, rows: impl Iterator<Item = String>) -> Outcome<()> {
    let mut out = BufWriter::new(File::create(path)?);
    writeln!(out, "{header}")?;
    rows.into_iter().try_for_each(|row| out.write_all(row.as_bytes()))?;
    Ok(out.flush()?)
}

/// Splits each row, and parses its first `numbers` numbers.
fn bare_loop(path: &Path, numbers: usize) -> Outcome<()> {
    let (mut rows, mut row, mut sum) =
        (csv::Reader::from_path(path)?, csv::StringRecord::new(), 0.0);
    while rows.read_record(&mut row)? {
        for cell in row.iter().skip(1).take(numbers) {
            sum += cell.parse::<f64>()?;
        }
    }
    std::hint::black_box(sum);
    Ok(())
}

/// Times all that `sim trace stats` does but its report, which includes finding the peak.
fn speed(folder: &Path) -> Outcome<()> {
    let (csv, parquet) = (folder.join("t.csv"), folder.join("t.parquet"));
    write(&csv, LIST, (0..TIMED_ROWS).map(sandbox))?;
    trace::write_parquet(&mut File::open(&csv)?, &mut File::create(&parquet)?)?;
    let describe = |path| Ok(trace::describe(path, &Options::default()).map(drop)?);
    let readers: [(&str, &dyn Fn() -> Outcome<()>); 4] = [
        ("csv crate, with numbers", &|| bare_loop(&csv, 4)),
        ("csv crate, cells only", &|| bare_loop(&csv, 0)),
        ("Sandtable, CSV", &|| describe(&csv)),
        ("Sandtable, Parquet", &|| describe(&parquet)),
    ];
    let mut times = readers.map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for ((_, read), [wall, cpu]) in readers.iter().zip(&mut times) {
            let began = (Instant::now(), ProcessTime::now());
            read()?;
            wall.push(began.0.elapsed());
            cpu.push(began.1.elapsed());
        }
    }
    let medians =
        times.map(|both| both.map(|mut all| all.select_nth_unstable(ROUNDS / 2).1.as_secs_f64()));
    println!("{:<26}million rows/s  wall ratio  CPU ratio", "median of five");
    for ((name, _), [wall, cpu]) in readers.iter().zip(medians) {
        let (rate, [bare_wall, bare_cpu]) = (TIMED_ROWS as f64 / wall / 1e6, medians[0]);
        println!("{name:<26}{rate:>14.1}{:>12.2}{:>11.2}", wall / bare_wall, cpu / bare_cpu);
    }
    Ok(())
}

/// Runs a command, and returns its seconds and the most MiB that it had resident.
fn measure(folder: &Path, line: &str) -> Outcome<(f64, u64)> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sim"));
    command.args(line.split(' ')).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::null());
    let (began, mut child, mut peak) = (Instant::now(), command.spawn()?, 0);
    while child.try_wait()?.is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id()))?;
        let kibibytes =
            status.lines().find_map(|it| it.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        peak = kibibytes.map_or(Ok(peak), str::parse)?;
        std::thread::sleep(Duration::from_millis(20));
    }
    match child.wait()?.success() {
        true => Ok((began.elapsed().as_secs_f64(), peak >> 10)),
        false => Err(format!("`sim {line}` failed").into()),
    }
}

fn main() -> Outcome<()> {
    // `cargo test --benches` runs this too, in a build whose times mean nothing.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let rows = std::env::var("ROWS").map_or(Ok(10_000_000), |rows| rows.parse::<u64>())?;
    speed(tempfile::tempdir()?.path())?;
    println!("\n{:<26}seconds  resident MiB", format!("{rows} rows"));
    let kinds = [
        ("list", LIST, sandbox as fn(u64) -> String),
        ("operations", "sandbox,op,start_s,end_s,cpu_s", operation),
    ];
    for (kind, header, row) in kinds.into_iter().filter(|_| rows > 0) {
        let folder = tempfile::tempdir()?;
        // A stride that shares no factor with the count visits every row once, far from the last.
        write(&folder.path().join("t.csv"), header, (0..rows).map(|n| row(n * 6_180_337 % rows)))?;
        for (name, line) in [
            ("stats", "trace stats t.csv"),
            ("import", "trace import t.csv --out i.parquet"),
            ("replay", "replay t.csv"),
            ("fit", "trace fit t.csv --out w.toml"),
        ] {
            let (seconds, resident) = measure(folder.path(), line)?;
            println!("{:<26}{seconds:>7.1}{resident:>14}", format!("{kind}, {name}"));
        }
    }
    Ok(())
}
