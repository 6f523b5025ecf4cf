//! Measures for how long each command sleeps, as against running or waiting for a core.
//!
//! The kernel counts the wait for a core only by thread, and forgets it at the exit, so that count
//! misses most of a command that is made of short processes. One thread therefore samples the states
//! of each command's threads, as a profiler would.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, LazyLock, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::messages::{Exit, Status};
use crate::sys;

const FIRST_GAP: Duration = Duration::from_millis(2);
/// Each later gap between two samples is this share of the command's age, within the bounds below.
const SAMPLES_PER_AGE: u32 = 32;
const SHORTEST_GAP: Duration = Duration::from_millis(5);
/// A thread takes some tens of microseconds to look at, so this bounds the cost of sampling.
const GAP_PER_THREAD: Duration = Duration::from_millis(1);
/// If a sample is later than this, the sandbox was paused, which is no part of a command.
const LATEST: Duration = Duration::from_millis(100);
/// While the thread that was found runnable still is, this many samples in a row look at no other.
const MOST_GLANCES: u32 = 3;
const MOST_THREADS: usize = 4096;
/// `/proc` gives CPU times in these.
const TICK: Duration = Duration::from_millis(10);

/// The meter of each running command, by its pid.
#[derive(Default)]
pub struct Meters {
    all: Mutex<BTreeMap<u32, Meter>>,
    started: Condvar,
    sampler: OnceLock<JoinHandle<()>>,
}

struct Meter {
    began: Instant,
    /// The latest sample, when it was taken, and when the next is due.
    sample: Sample,
    taken: Instant,
    due: Instant,
    asleep: Duration,
    awake: Duration,
    /// The time awake, weighted by the runnable threads.
    runnable: Duration,
    /// The CPU time that its samples took, which the sandbox needs for as long as the command runs.
    sampling: Duration,
}

#[derive(Clone, Default)]
struct Sample {
    /// The command's own process, and then those that descend from it.
    processes: Vec<u32>,
    threads: u32,
    /// The threads that run or wait for a core, up to the number of cores.
    runnable: u32,
    /// The `stat` file of one of those, and how many samples have since looked only at that.
    witness: Option<PathBuf>,
    glances: u32,
}

impl Meters {
    pub fn start(self: &Arc<Self>, pid: u32, began: Instant) {
        let sample = Sample { runnable: 1, ..Sample::default() };
        let (taken, due) = (began, began + FIRST_GAP);
        let [asleep, awake, runnable, sampling] = [Duration::ZERO; 4];
        let meter = Meter { began, sample, taken, due, asleep, awake, runnable, sampling };
        self.all.lock().unwrap().insert(pid, meter);
        self.started.notify_one();
        // A sandbox that has no thread to spare gets its sampler with a later command.
        if self.sampler.get().is_none() {
            let meters = self.clone();
            let sampler = thread::Builder::new().spawn(move || meters.sample_for_ever());
            let _ = sampler.map(|it| self.sampler.set(it));
        }
    }

    /// Returns the exit of a process that has been reaped with so much `cpu`, if it is a command's.
    pub fn stop(&self, pid: u32, status: Status, cpu: Duration) -> Option<Exit> {
        let mut meter = self.all.lock().unwrap().remove(&pid)?;
        meter.count(meter.sample.runnable);
        // The children that it leaves behind have kept it awake, so their work counts too.
        let left: Duration = meter.sample.processes.iter().skip(1).filter_map(cpu_time).sum();
        let millicores = 1000 * meter.runnable.as_nanos() / meter.awake.as_nanos().max(1);
        let cpu = cpu + left + meter.sampling;
        Some(Exit { status, cpu, asleep: meter.asleep, millicores: millicores as u32 })
    }

    fn sample_for_ever(&self) {
        let (mut all, mut used) = (self.all.lock().unwrap(), Duration::ZERO);
        loop {
            let Some((due, pid)) = all.iter().map(|(pid, meter)| (meter.due, *pid)).min() else {
                all = self.started.wait(all).unwrap();
                continue;
            };
            if let Some(rest) = due.checked_duration_since(Instant::now()) {
                all = self.started.wait_timeout(all, rest).unwrap().0;
                continue;
            }
            let latest = all[&pid].sample.clone();
            drop(all);
            let sample = latest.confirmed().unwrap_or_else(|| Sample::of(pid));
            all = self.all.lock().unwrap();
            let commands = all.len() as u32;
            let before = std::mem::replace(&mut used, sys::thread_cpu_time());
            if let Some(meter) = all.get_mut(&pid) {
                meter.add(sample, commands);
                meter.sampling += used - before;
            }
        }
    }
}

impl Meter {
    fn add(&mut self, sample: Sample, commands: u32) {
        self.count(sample.runnable);
        let affordable = GAP_PER_THREAD * sample.threads * commands;
        let gap = ((self.taken - self.began) / SAMPLES_PER_AGE).max(SHORTEST_GAP).max(affordable);
        (self.sample, self.due) = (sample, self.taken + gap);
    }

    /// Counts half of the time since the latest sample as that found it, and half as it is now.
    fn count(&mut self, runnable_now: u32) {
        let now = Instant::now();
        let half = (now.min(self.due + LATEST) - self.taken) / 2;
        for runnable in [self.sample.runnable, runnable_now] {
            *if runnable == 0 { &mut self.asleep } else { &mut self.awake } += half;
            self.runnable += half * runnable;
        }
        self.taken = now;
    }
}

impl Sample {
    /// Returns this sample again, if one look shows that the command is still awake.
    fn confirmed(self) -> Option<Self> {
        let is_awake =
            self.glances < MOST_GLANCES && self.witness.as_ref().is_some_and(is_runnable);
        is_awake.then(|| Self { glances: self.glances + 1, ..self })
    }

    fn of(pid: u32) -> Self {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
        let (mut processes, mut threads, mut visited) = (vec![pid], Vec::new(), 0);
        while let Some(pid) = processes.get(visited).filter(|_| threads.len() < MOST_THREADS) {
            for thread in fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten()
            {
                let children = fs::read_to_string(thread.path().join("children"));
                let children = children.iter().flat_map(|it| it.split_whitespace());
                processes.extend(children.filter_map(|pid| pid.parse::<u32>().ok()));
                threads.push(thread.path().join("stat"));
            }
            visited += 1;
        }
        // Children come first, so that one which exits meanwhile has woken its parent in time.
        let found: Vec<_> =
            threads.iter().rev().filter(|it| is_runnable(it)).take(*CORES).collect();
        let (runnable, witness) = (found.len() as u32, found.first().map(|it| (*it).clone()));
        Self { processes, threads: threads.len() as u32, runnable, witness, glances: 0 }
    }
}

fn is_runnable(stat: impl AsRef<std::path::Path>) -> bool {
    fields(stat).is_some_and(|it| it.starts_with('R'))
}

/// Returns the CPU time of a process and of the children that it has waited for.
fn cpu_time(pid: &u32) -> Option<Duration> {
    let fields = fields(format!("/proc/{pid}/stat"))?;
    fields.split(' ').skip(11).take(4).map(|ticks| Some(TICK * ticks.parse().ok()?)).sum()
}

/// Returns what follows the name in a `stat` file of `/proc`, which starts with the state.
fn fields(path: impl AsRef<std::path::Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).rsplit_once(") ")?.1.into())
}
