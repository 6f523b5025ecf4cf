//! The churn workload on Sandtable and on `simcore`, DSLab's Rust engine, as a ratio of CPU time.
//!
//! Sandtable runs its whole model, with shared CPU, histograms and a timeline. The peer has only
//! timers and two-choice placement, and its events carry their own state, so it looks nothing up.

use std::cell::RefCell;
use std::rc::Rc;

use cpu_time::ProcessTime;
use sandtable::{Error, Layers};
use serde::Serialize;
use simcore::{Event, EventHandler, Simulation, SimulationContext, cast};

const SCENARIO: &str = include_str!("../tests/cases/speed/churn.toml");
const ROUNDS: usize = 5;

// The same workload as `SCENARIO`; `main` checks that both engines did the same.
const NODES: usize = 160;
const SANDBOXES: u64 = 400_000;
const ARRIVALS_PER_S: f64 = 5_000.0;
const CREATE_S: f64 = 0.1;
const STEPS: u32 = 10;
const THINK_S: f64 = 6.0;
const COMMAND_S: f64 = 1.0;

#[derive(Clone, Serialize)]
struct Arrive;

/// The sandbox is ready, or its command has ended.
#[derive(Clone, Serialize)]
struct Idle {
    node: u32,
    done: u32,
}

#[derive(Clone, Serialize)]
struct Issue {
    node: u32,
    done: u32,
}

struct Cluster {
    context: SimulationContext,
    loads: [u32; NODES],
    arrived: u64,
    work: Work,
}

#[derive(Clone, Copy, Debug, Default)]
struct Work {
    completed: u64,
    commands: u64,
    peak_alive: u64,
}

impl Cluster {
    fn exponential(&self, mean: f64) -> f64 {
        -mean * (1.0 - self.context.rand()).ln()
    }

    fn arrive(&mut self) {
        let first = self.context.gen_range(0..NODES);
        let second = (first + self.context.gen_range(1..NODES)) % NODES;
        let node = if self.loads[second] < self.loads[first] { second } else { first };
        self.loads[node] += 1;
        self.arrived += 1;
        self.work.peak_alive = self.work.peak_alive.max(self.arrived - self.work.completed);
        self.context.emit_self(Idle { node: node as u32, done: 0 }, CREATE_S);
        if self.arrived < SANDBOXES {
            self.context.emit_self(Arrive, self.exponential(1.0 / ARRIVALS_PER_S));
        }
    }
}

impl EventHandler for Cluster {
    fn on(&mut self, event: Event) {
        cast!(match event.data {
            Idle { node, done } => {
                if done < STEPS {
                    self.context.emit_self(Issue { node, done }, self.exponential(THINK_S));
                } else {
                    self.loads[node as usize] -= 1;
                    self.work.completed += 1;
                }
            }
            Issue { node, done } => {
                self.work.commands += 1;
                self.context.emit_self(Idle { node, done: done + 1 }, self.exponential(COMMAND_S));
            }
            Arrive {} => {
                self.arrive();
            }
        })
    }
}

fn on_simcore() -> Work {
    let mut simulation = Simulation::new(1);
    let context = simulation.create_context("cluster");
    context.emit_self(Arrive, 0.0);
    let cluster = Cluster { context, loads: [0; NODES], arrived: 0, work: Work::default() };
    let cluster = Rc::new(RefCell::new(cluster));
    simulation.add_handler("cluster", cluster.clone());
    simulation.step_until_no_events();
    cluster.borrow().work
}

fn on_sandtable() -> Result<Work, Error> {
    let summary = Layers::from_text(SCENARIO)?.resolve()?.simulate()?;
    let figure = |name| summary.figure(name).unwrap_or_default() as u64;
    Ok(Work {
        completed: figure("sandboxes.completed"),
        commands: figure("exec_s.count"),
        peak_alive: figure("sandboxes.peak_alive"),
    })
}

fn timed<T>(run: impl FnOnce() -> T) -> (f64, T) {
    let began = ProcessTime::now();
    let result = run();
    (began.elapsed().as_secs_f64(), result)
}

fn main() -> Result<(), Error> {
    // `cargo test --benches` runs this too, in a build whose times mean nothing.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    println!("round  sandtable CPU s  simcore CPU s  ratio");
    let mut ratios = Vec::new();
    for round in 1..=ROUNDS {
        let ((ours, our_work), (theirs, their_work)) = (timed(on_sandtable), timed(on_simcore));
        let our_work = our_work?;
        assert_eq!(
            (our_work.completed, our_work.commands),
            (their_work.completed, their_work.commands)
        );
        assert!(our_work.peak_alive.abs_diff(their_work.peak_alive) < our_work.peak_alive / 100);
        println!("{round:>5}  {ours:>15.2}  {theirs:>13.2}  {:>5.2}", theirs / ours);
        ratios.push(theirs / ours);
    }
    ratios.sort_by(f64::total_cmp);
    println!(
        "Sandtable is {:.1} times as fast as simcore (median of {ROUNDS}).",
        ratios[ROUNDS / 2]
    );
    Ok(())
}
