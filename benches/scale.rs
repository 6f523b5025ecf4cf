//! Time and memory at production scale, and how both grow with the length of a run.

use cpu_time::ProcessTime;
use peak_alloc::PeakAlloc;
use sandtable::{Error, Layers};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// About 380,000 alive for as long as it runs. Each has a `ttl` far beyond its life, so a timer
/// that outlived its sandbox would show.
const STEADY: &str = r#"
    extends = "dsec"

    [workloads.containers]
    count = 1000000000
    arrivals = { poisson = "1265/s" }
    lifetime = { uniform = ["4m", "6m"] }
    ttl = "24h"
"#;

/// CPU seconds and the heap's peak in MiB.
fn measure(name: &str, layers: Layers) -> Result<(f64, f64), Error> {
    let scenario = layers.resolve()?;
    HEAP.reset_peak_usage();
    let began = ProcessTime::now();
    let summary = scenario.simulate()?;
    let (seconds, heap) = (began.elapsed().as_secs_f64(), f64::from(HEAP.peak_usage_as_mb()));
    let [sandboxes, alive, commands] =
        ["sandboxes.requested", "sandboxes.peak_alive", "exec_s.count"]
            .map(|figure| summary.figure(figure).unwrap_or_default());
    println!("{name:<16}{sandboxes:>10}{alive:>12}{commands:>10}{seconds:>7.1}{heap:>10.1}");
    Ok((seconds, heap))
}

fn main() -> Result<(), Error> {
    // `cargo test --benches` runs this too, in a build whose times mean nothing.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    println!("                 sandboxes  peak alive  commands  CPU s  heap MiB");
    measure("burst.toml", Layers::from_text(include_str!("../scenarios/burst.toml"))?)?;
    let short = measure("steady, 20 min", Layers::from_text(STEADY)?.set("duration=20m")?)?;
    let long = measure("steady, 200 min", Layers::from_text(STEADY)?.set("duration=200m")?)?;
    println!(
        "Ten times as long: {:.1} times the CPU, {:.2} times the memory.",
        long.0 / short.0,
        long.1 / short.1
    );
    Ok(())
}
