//! Shared CPU beside the slowest and plainest way to work it out.

use std::fmt::Write;

use sandtable_model::random::{Random, Stream};

use crate::program::Desk;

struct CpuTask {
    start: f64,
    work: f64,
    threads: f64,
}

/// When each job ends or is cut off at `ttl`, found by stepping from change to change.
fn by_hand(jobs: &[CpuTask], cores: f64, speed: f64, ttl: f64) -> Vec<f64> {
    let mut left: Vec<f64> = jobs.iter().map(|job| job.work).collect();
    let (mut ends, mut now) = (vec![f64::NAN; jobs.len()], 0.0);
    while ends.iter().any(|end| end.is_nan()) {
        let running: Vec<_> =
            (0..jobs.len()).filter(|&n| jobs[n].start <= now && ends[n].is_nan()).collect();
        let threads: f64 = running.iter().map(|&n| jobs[n].threads).sum();
        let rate = |n: usize| jobs[n].threads * speed * (cores / threads).min(1.0);
        let end = |n: usize, left: f64| (now + left / rate(n)).min(jobs[n].start + ttl);
        let starts = jobs.iter().map(|job| job.start).filter(|start| *start > now);
        let next =
            starts.chain(running.iter().map(|&n| end(n, left[n]))).fold(f64::INFINITY, f64::min);
        for &n in &running {
            if end(n, left[n]) <= next {
                ends[n] = next;
            }
            left[n] -= rate(n) * (next - now);
        }
        now = next;
    }
    ends
}

/// The load lies around the number of cores, so that the node passes in and out of contention.
#[test]
fn every_command_ends_when_a_fluid_calculation_says() {
    for seed in 0..12 {
        let mut random = Random::new(Stream::named(seed, &["sharing"]));
        let mut up_to = |most: usize| 1.0 + random.draw().below(most) as f64;
        let (cores, speed, ttl) = (up_to(8), up_to(4) / 2.0, up_to(6));
        let (mut trace, mut jobs, mut start) =
            ("sandbox,op,start_s,end_s,cpu_s,threads,cpu\n".to_owned(), vec![], 0.0);
        for n in 0..300 {
            let job = CpuTask { start, work: up_to(16) * cores * speed / 32.0, threads: up_to(3) };
            writeln!(trace, "{n},exec,{start},{start},{},{},4", job.work, job.threads).unwrap();
            jobs.push(job);
            start += (up_to(6) - 1.0) / 8.0;
        }
        let cluster = format!(
            "nodes.n = {{ cores = {cores}, speed = {speed}, cpu_overcommit = 9999 }}\nworkloads.trace.ttl = '{ttl}s'"
        );
        let desk = Desk::with(&[("t.csv", &trace), ("cluster.toml", &cluster)]);
        desk.json("replay t.csv --with cluster.toml --record sandboxes --verify --out o");
        let (rows, expected) = (desk.rows("o/sandboxes.csv"), by_hand(&jobs, cores, speed, ttl));
        assert_eq!(rows.len(), jobs.len());
        for row in rows {
            let (got, expected) = (
                row["ended_s"].parse::<f64>().unwrap(),
                expected[row["sandbox"].parse::<usize>().unwrap()],
            );
            assert!((got - expected).abs() < 1e-6, "seed {seed}: {row:?} should end at {expected}");
        }
    }
}
