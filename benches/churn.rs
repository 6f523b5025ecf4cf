//! The churn workload on Sandtable, on `simcore`, DSLab's Rust engine, and on a bare loop, in CPU time.
//!
//! Sandtable runs its whole model, with shared CPU, histograms and a timeline. The other two have only
//! timers and two-choice placement, and their events carry their own state, so they look nothing up.
//! The bare loop has Sandtable's queue and draws, and so is the limit of what its model could reach.
//! A last case has an RL job ask for the same sandboxes, to show what a job adds to their cost.

use std::cell::RefCell;
use std::process::{Command, Stdio};
use std::rc::Rc;

use cpu_time::ProcessTime;
use sandtable::{Error, Layers};
use sandtable_model::distribution::Distribution;
use sandtable_model::random::{Random, Stream};
use sandtable_model::units::Span;
use sandtable_sim::queue::{Queue, Ranked};
use serde::{Deserialize, Serialize};
use simcore::{Event, EventHandler, Simulation, SimulationContext};

const SCENARIO: &str = include_str!("../tests/cases/speed/churn.toml");
/// The same sandboxes in two batches.
const AS_A_JOB: &str = include_str!("../tests/cases/speed/churn-job.toml");
const ROUNDS: usize = 9;
const ENGINE: &str = "CHURN_ENGINE";

// The same workload as `SCENARIO`; `main` checks that all three did the same.
const NODES: usize = 160;
const SANDBOXES: u64 = 400_000;
const ARRIVALS_PER_S: f64 = 5_000.0;
const CREATE_S: f64 = 0.1;
const STEPS: u32 = 10;
const THINK_S: f64 = 6.0;
const COMMAND_S: f64 = 1.0;

#[derive(Clone, Copy, Serialize)]
enum Step {
    Arrive,
    /// The sandbox is ready, or its command has ended.
    Idle {
        node: u32,
        done: u32,
    },
    Issue {
        node: u32,
        done: u32,
    },
}

trait Engine {
    fn below(&mut self, bound: usize) -> usize;
    fn after(&mut self, seconds: f64, step: Step);
    /// After an exponential delay of this mean.
    fn after_about(&mut self, seconds: f64, step: Step);
}

struct Cluster<E> {
    engine: E,
    loads: [u32; NODES],
    arrived: u64,
    work: Work,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Work {
    completed: u64,
    commands: u64,
    peak_alive: u64,
}

impl<E: Engine> Cluster<E> {
    fn new(mut engine: E) -> Self {
        engine.after(0.0, Step::Arrive);
        Self { engine, loads: [0; NODES], arrived: 0, work: Work::default() }
    }

    #[inline]
    fn take(&mut self, step: Step) {
        match step {
            Step::Idle { node, done } if done < STEPS => {
                self.engine.after_about(THINK_S, Step::Issue { node, done })
            }
            Step::Idle { node, .. } => {
                self.loads[node as usize] -= 1;
                self.work.completed += 1;
            }
            Step::Issue { node, done } => {
                self.work.commands += 1;
                self.engine.after_about(COMMAND_S, Step::Idle { node, done: done + 1 });
            }
            Step::Arrive => self.arrive(),
        }
    }

    fn arrive(&mut self) {
        let first = self.engine.below(NODES);
        let second = (first + 1 + self.engine.below(NODES - 1)) % NODES;
        let node = if self.loads[second] < self.loads[first] { second } else { first };
        self.loads[node] += 1;
        self.arrived += 1;
        self.work.peak_alive = self.work.peak_alive.max(self.arrived - self.work.completed);
        self.engine.after(CREATE_S, Step::Idle { node: node as u32, done: 0 });
        if self.arrived < SANDBOXES {
            self.engine.after_about(1.0 / ARRIVALS_PER_S, Step::Arrive);
        }
    }
}

impl Engine for SimulationContext {
    fn below(&mut self, bound: usize) -> usize {
        self.gen_range(0..bound)
    }

    fn after(&mut self, seconds: f64, step: Step) {
        self.emit_self(step, seconds);
    }

    fn after_about(&mut self, seconds: f64, step: Step) {
        self.emit_self(step, -seconds * (1.0 - self.rand()).ln());
    }
}

impl EventHandler for Cluster<SimulationContext> {
    fn on(&mut self, event: Event) {
        self.take(*event.data.downcast_ref().expect("every event is a step"));
    }
}

fn on_simcore() -> Work {
    let mut simulation = Simulation::new(1);
    let cluster = Rc::new(RefCell::new(Cluster::new(simulation.create_context("cluster"))));
    simulation.add_handler("cluster", cluster.clone());
    simulation.step_until_no_events();
    cluster.borrow().work
}

struct Bare(Queue<Step>, Random);

impl Ranked for Step {
    fn rank(&self) -> u8 {
        0
    }
}

impl Engine for Bare {
    fn below(&mut self, bound: usize) -> usize {
        self.1.draw().below(bound)
    }

    fn after(&mut self, seconds: f64, step: Step) {
        self.0.push(self.0.now() + Span((seconds * 1e9) as u64), step);
    }

    #[inline]
    fn after_about(&mut self, seconds: f64, step: Step) {
        let delay = Distribution::Exponential { mean: Span((seconds * 1e9) as u64) };
        self.0.push(self.0.now() + delay.draw(|| self.1.draw()), step);
    }
}

fn on_a_bare_loop() -> Work {
    let mut cluster = Cluster::new(Bare(Queue::default(), Random::new(Stream::named(1, &[]))));
    while let Some(step) = cluster.engine.0.pop(|_, _| {}) {
        cluster.take(step);
    }
    cluster.work
}

fn on_sandtable(scenario: &str) -> Result<Work, Error> {
    let summary = Layers::from_text(scenario)?.resolve()?.simulate()?;
    let figure = |name| summary.figure(name).unwrap_or_default() as u64;
    Ok(Work {
        completed: figure("sandboxes.completed"),
        commands: figure("exec_s.count"),
        peak_alive: figure("sandboxes.peak_alive"),
    })
}

/// Runs one engine, and prints its CPU seconds and its work.
fn measure(engine: &str) -> Result<(), Error> {
    let began = ProcessTime::now();
    let work = match engine {
        "sandtable" => on_sandtable(SCENARIO)?,
        "job" => on_sandtable(AS_A_JOB)?,
        "simcore" => on_simcore(),
        _ => on_a_bare_loop(),
    };
    println!("{}", serde_json::json!((began.elapsed().as_secs_f64(), work)));
    Ok(())
}

/// In a process of its own, or it would pay for tidying the heap that the last one left.
fn timed(engine: &str) -> (f64, Work) {
    let program = std::env::current_exe().expect("the benchmark knows its own path");
    let output = Command::new(program).env(ENGINE, engine).stderr(Stdio::inherit()).output();
    serde_json::from_slice(&output.expect("it can be run").stdout).expect("it prints its figures")
}

fn main() -> Result<(), Error> {
    if let Ok(engine) = std::env::var(ENGINE) {
        return measure(&engine);
    }
    // `cargo test --benches` runs this too, in a build whose times mean nothing.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    println!("CPU seconds: Sandtable  simcore  bare loop  as a job");
    let (mut faster, mut slower, mut with_job) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let [(ours, work), others @ ..] = ["sandtable", "simcore", "bare"].map(timed);
        for (_, theirs) in others {
            assert_eq!((work.completed, work.commands), (theirs.completed, theirs.commands));
            assert!(work.peak_alive.abs_diff(theirs.peak_alive) < work.peak_alive / 100);
        }
        let [(peer, _), (bare, _)] = others;
        let (job, of_job) = timed("job");
        assert_eq!(work.commands, of_job.commands);
        println!("{ours:>22.2}{peer:>9.2}{bare:>11.2}{job:>10.2}");
        with_job.push(job / ours);
        faster.push(peer / ours);
        slower.push(ours / bare);
    }
    println!("Sandtable is {} times as fast as simcore.", spread(faster));
    println!("It takes {} times as long as the bare loop.", spread(slower));
    println!("As a job, the same work takes {} times as long.", spread(with_job));
    Ok(())
}

/// The median, and the range.
fn spread(mut ratios: Vec<f64>) -> String {
    ratios.sort_by(f64::total_cmp);
    format!("{:.1} ({:.1} to {:.1})", ratios[ROUNDS / 2], ratios[0], ratios[ROUNDS - 1])
}
