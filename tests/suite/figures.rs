//! The figures of a summary, by name.

use sandtable_config::scenario::Layers;
use sandtable_metrics::{Summary, Unit};

use crate::program::simulate;

#[test]
fn each_figure_is_found_alone_and_is_known_before_the_run() {
    // The names look like those of figures, and the job finishes no step.
    let text = "duration = '5s'\nnodes.n.cores = 4\npools.p_s.size = 1\nprojects.q = {}
        events.e = { drain = 'n', at = '1s', for = '1s' }
        workloads.reasons = { count = 1, pool = 'p_s', project = 'q', retry = {} }
        workloads.w.lifetime = '10s'\njobs.j_s = { workload = 'w', batch = 2, steps = 1 }";
    let scenario = Layers::default().start_from_text(text).unwrap().resolve().unwrap();
    let summary = simulate(text, &[]);
    let figures = summary.figures();
    assert!(figures.keys().eq(&Summary::figure_names(&scenario.model)));
    for (name, value) in &figures {
        assert_eq!(summary.find(name), Some(*value), "{name}");
    }
    assert_eq!(summary.find("jobs.j_s.step_parts_s.tools"), Some(None));
    assert_eq!(summary.find("workloads.reasons.reasons.ttl"), Some(Some(0.0)));
    for unknown in ["", "seed", "workloads.v.makespan_s", "jobs.j_s.step_parts_s"] {
        assert_eq!(summary.find(unknown), None, "{unknown}");
    }
    for (name, unit) in [
        ("jobs.j_s.step_parts_s.tools", Unit::Seconds),
        ("jobs.j_s.sandbox_idle_share", Unit::Share),
        ("jobs.j_s.step_cost", Unit::Plain),
        ("pools.p_s.lost", Unit::Plain),
        ("length_s", Unit::Seconds),
        ("sandbox_hours", Unit::Plain),
        ("utilisation.busy_cpu_share", Unit::Share),
    ] {
        assert!(figures.contains_key(name) && Unit::of(name) == unit, "{name}");
    }
}
