//! Runs a sweep's shards as a Slurm job array, and waits for them.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::ledger::Ledger;
use crate::error::{Error, ErrorKind};
use crate::study::Watch;
use crate::words;

pub struct Array<'a> {
    pub tasks: usize,
    /// The user's own options for `sbatch`.
    pub options: &'a [String],
    /// What followed `sweep` on the command line.
    pub arguments: Vec<OsString>,
}

/// Everything that varies is an argument, so no text of the user's becomes shell code.
const SCRIPT: &str = r#"#!/bin/sh
cd "$1" || exit
program=$2 tasks=$3
shift 3
exec "$program" sweep --shard "$SLURM_ARRAY_TASK_ID/$tasks" "$@"
"#;

impl Array<'_> {
    /// Returns once every task has ended well. An interruption cancels them.
    pub(super) fn run(&self, ledger: &Ledger, runs: usize, watch: &dyn Watch) -> Result<(), Error> {
        let fault = |message: String| Error::new(ErrorKind::Environment, message);
        let unable = |cause: std::io::Error| fault(format!("cannot run `sbatch`: {cause}"));
        let here = std::env::current_dir().map_err(unable)?;
        let (folder, mut tasks) = (here.join(&ledger.folder), self.tasks.min(runs));
        if let Some(most) = most_tasks().filter(|most| *most < tasks) {
            watch.say(&format!(
                "this Slurm allows only {most} tasks in an array, so each makes more runs"
            ));
            tasks = most;
        }
        let script = folder.join("task.sh");
        crate::folder::write_whole(&script, SCRIPT)?;
        let mut sbatch = Command::new("sbatch");
        // Slurm reads `%` as a pattern in the whole of a log's path.
        let logs_at = folder.to_string_lossy().replace('%', "%%");
        sbatch
            .args(["--job-name=sandtable-sweep", &format!("--output={logs_at}/task-%a.log")])
            .args(self.options);
        sbatch.args(["--parsable", "--wait", &format!("--array=1-{tasks}")]).args([&script, &here]);
        sbatch
            .arg(std::env::current_exe().map_err(unable)?)
            .arg(tasks.to_string())
            .args(&self.arguments);
        // `sbatch` must outlive a Ctrl-C for long enough to say which job to cancel.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut sbatch, 0);
        let started = sbatch.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
        let mut sbatch = started
            .map_err(|cause| unable(cause).help("--slurm needs a machine that can submit jobs"))?;

        let (said, heard) = std::sync::mpsc::channel();
        if let Some(output) = sbatch.stdout.take() {
            std::thread::spawn(move || {
                let lines = BufReader::new(output.take(1 << 20)).lines().map_while(Result::ok);
                let ids =
                    lines.filter_map(|line| line.split(';').next()?.trim().parse::<u64>().ok());
                ids.for_each(|id| _ = said.send(id));
            });
        }
        let (mut job, mut done) = (None, 0);
        let status = 'waiting: loop {
            for _ in 0..10 + done / 1000 {
                if let Ok(id) = heard.try_recv() {
                    watch.say(&format!(
                        "submitted job {id}, an array of {}",
                        words::several(tasks as u64, "task")
                    ));
                    job = Some(id);
                }
                if let Some(status) = sbatch.try_wait().map_err(unable)? {
                    break 'waiting status;
                }
                if let Err(stop) = watch.show(done as f64 / runs as f64, "waiting for Slurm") {
                    let job = job.or_else(|| heard.recv_timeout(Duration::from_secs(1)).ok());
                    job.map(|job| Command::new("scancel").arg(job.to_string()).status());
                    let _ = sbatch.kill().and_then(|()| sbatch.wait());
                    return Err(stop);
                }
                std::thread::sleep(Duration::from_millis(100));
            }
            done = ledger.len();
        };
        match job.or_else(|| heard.recv().ok()) {
            _ if status.success() => Ok(()),
            None => Err(fault("`sbatch` refused the job".into())
                .help("pass it what it needs, as in --sbatch=--partition=cpu")),
            Some(job) => Err(fault(format!("a task of job {job} failed")).help(logs(ledger))),
        }
    }
}

/// The most tasks in an array that is numbered from 1, if `scontrol` says.
fn most_tasks() -> Option<usize> {
    let said =
        Command::new("scontrol").args(["show", "config"]).stdin(Stdio::null()).output().ok()?;
    let said = String::from_utf8_lossy(&said.stdout);
    let value = |key: &str| {
        let rest = said.split_once(key)?.1.trim_start_matches([' ', '=']);
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse::<usize>().ok()
    };
    // The highest index is one less than `MaxArraySize`.
    let highest = value("MaxArraySize")?.checked_sub(1)?;
    Some(highest.min(value("max_array_tasks").unwrap_or(usize::MAX))).filter(|most| *most > 0)
}

pub(super) fn logs(ledger: &Ledger) -> String {
    format!(
        "the tasks’ logs are in {}; the same command again makes only the runs that are missing",
        ledger.folder.display()
    )
}
