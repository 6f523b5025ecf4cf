//! How the cost of an event grows with the cluster, for every policy and three degrees of
//! interference, and while the store is full.

use cpu_time::ProcessTime;
use sandtable::{Error, Layers};
use sandtable_model::placement::BUILT_IN;

const NODES: [u64; 3] = [160, 1_600, 16_000];
const PLACES: u64 = 100;
/// Each with the percent of all places that are asked for at any time, and how many more wait.
const CROWDS: [(&str, u64, u64); 3] =
    [("70% full", 70, 0), ("99% full", 99, 0), ("a million queued", 100, 1_000_000)];
/// Of one sandbox: its arrival, its create, and two thinks and commands.
const EVENTS: u64 = 6;

const SCENARIO: &str = r#"
    nodes.n.cores = 100
    scheduler = { replicas = 4, probe_interval = "1s", pull_interval = "1s" }
    backends.vm.create.wait = "100ms"
    layers.repo = { size = "1MB", variants = 50 }
    workloads.w = { steps = 2, think = { exp = "30s" }, exec.cpu = { exp = "1s" } }
"#;

/// Nanoseconds of CPU time for an event.
fn measure(
    policy: &str,
    nodes: u64,
    percent: u64,
    queued: u64,
    more: &[String],
) -> Result<f64, Error> {
    let clients = nodes * PLACES * percent / 100 + queued;
    let count = clients + (nodes * PLACES).max(400_000);
    let mut keys = vec![
        format!("scheduler.policy={policy}"),
        format!("nodes.n.count={nodes}"),
        format!("workloads.w.arrivals.closed={clients}"),
        format!("workloads.w.count={count}"),
    ];
    keys.extend((policy == "image-affinity").then(|| "workloads.w.image=repo".into()));
    let scenario = keys
        .iter()
        .chain(more)
        .try_fold(Layers::from_text(SCENARIO)?, |layers, key| layers.set(key))?
        .resolve()?;
    let began = ProcessTime::now();
    assert_eq!(scenario.simulate()?.figure("sandboxes.completed"), Some(count as f64));
    Ok(began.elapsed().as_nanos() as f64 / (count * EVENTS) as f64)
}

/// Nearly every sandbox fetches an image, and the store gives half of what they would ask for.
fn full_store(nodes: u64) -> [String; 4] {
    [
        "layers.repo={ size = '20MB', variants = 1000000 }".into(),
        "workloads.w.image=repo".into(),
        "nodes.n.disk=1GB/s".into(),
        format!("store.bandwidth={}MB/s", 10 * nodes),
    ]
}

fn main() -> Result<(), Error> {
    // `cargo test --benches` runs this too, in a build whose times mean nothing.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    println!(
        "Nanoseconds for an event at {NODES:?} nodes, and that over the policy's first figure"
    );
    for policy in BUILT_IN.iter().map(|policy| policy.name) {
        let mut first = None;
        for (crowd, percent, queued) in CROWDS {
            print!("{policy:<16}{crowd:<18}");
            for nodes in NODES {
                let cost = measure(policy, nodes, percent, queued, &[])?;
                print!("{cost:>7.0}{:>5.1}×", cost / *first.get_or_insert(cost));
            }
            println!();
        }
    }
    print!("{:<16}{:<18}", "power-of-k", "a full store");
    let mut first = None;
    for nodes in NODES {
        let cost = measure("power-of-k", nodes, 70, 0, &full_store(nodes))?;
        print!("{cost:>7.0}{:>5.1}×", cost / *first.get_or_insert(cost));
    }
    println!();
    Ok(())
}
