//! Whether two scenarios ask for the same work, however each spells it: a workload and the trace
//! that it left are the same.

use std::collections::BTreeMap;

use sandtable_model::scenario::{Arrivals, Scenario};
use sandtable_model::units::Time;
use sandtable_workload::{Plan, Script, open_arrivals};

use super::comparison::Run;
use crate::words;

/// Comparing this many sandboxes and steps tells two workloads apart, and is quick at any scale.
const SANDBOXES: u64 = 20_000;
const STEPS: u32 = 50;

/// Describes the first way in which the work of two runs differs, if it does.
pub fn difference(a: &Run, b: &Run) -> Option<String> {
    let models = [&a.scenario.model, &b.scenario.model];
    let [ours, theirs] =
        models.map(|model| model.workloads.iter().map(|w| &w.name).collect::<Vec<_>>());
    if ours != theirs {
        return Some("they have other workloads".into());
    }
    let ([our_scripts, their_scripts], [our_times, their_times]) =
        (models.map(Script::all), models.map(arrivals));
    ours.into_iter().enumerate().find_map(|(at, name)| {
        let counts = [a, b].map(|run| {
            run.summary.workloads.get(name).map_or(0, |figures| figures.sandboxes.requested)
        });
        let arrive_alike = match models.map(|model| &model.workloads[at].arrivals) {
            [Arrivals::Closed { clients: ours, .. }, Arrivals::Closed { clients: theirs, .. }] => {
                ours == theirs
            }
            [Arrivals::Closed { .. }, other] | [other, Arrivals::Closed { .. }] => {
                matches!(other, Arrivals::Trace(_))
            }
            _ => match (our_times.get(&at), their_times.get(&at)) {
                (Some(ours), Some(theirs)) => ours.iter().zip(theirs).all(|(a, b)| a == b),
                _ => true,
            },
        };
        let lengths = models.map(|model| length(&model.workloads[at].arrivals));
        let sandboxes = counts.into_iter().chain(lengths).min();
        // How many requests a closed loop makes within a `duration` is a result, not an input.
        let [our_loop, their_loop] = models.map(|model| {
            let workload = &model.workloads[at];
            matches!(workload.arrivals, Arrivals::Closed { .. })
                .then_some((workload.count, model.duration))
        });
        if counts[0] != counts[1] && (our_loop.is_none() || our_loop != their_loop) {
            Some(format!(
                "`{name}` asked for {} in one and {} in the other",
                words::several(counts[0], "sandbox"),
                words::count(counts[1])
            ))
        } else if !arrive_alike {
            Some(format!("the sandboxes of `{name}` arrive at other times"))
        } else {
            let scripts = [&our_scripts[at], &their_scripts[at]];
            let differs = |index: &u64| {
                !ask_alike(scripts, *index) || !need_alike(models, at, scripts, *index)
            };
            (0..sandboxes?.min(SANDBOXES))
                .find(differs)
                .map(|index| format!("sandbox {index} of `{name}` asks for other work"))
        }
    })
}

fn length(arrivals: &Arrivals) -> u64 {
    if let Arrivals::Trace(recording) = arrivals { recording.count() } else { u64::MAX }
}

fn arrivals(model: &Scenario) -> BTreeMap<usize, Vec<Time>> {
    let mut times = BTreeMap::<_, Vec<_>>::new();
    for (workload, at) in open_arrivals(model).take(50 * SANDBOXES as usize) {
        times.entry(workload.index()).or_default().push(at);
    }
    times
}

/// Compares two sandboxes' memory and layers. Loading and class are policy, and are ignored.
fn need_alike(models: [&Scenario; 2], workload: usize, scripts: [&Script; 2], index: u64) -> bool {
    let [ours, theirs] = [0, 1].map(|side| {
        let (store, resources) = (&models[side].store, &models[side].workloads[workload].resources);
        let needs = scripts[side].sandbox(index).needs;
        let layer = |layer| {
            let shape = store.shape(layer);
            (&shape.name, layer.variant, shape.size, shape.common, shape.private)
        };
        let layers: Vec<_> = store.layers_of(resources, needs.image).map(layer).collect();
        (needs, layers, resources.pack.map(|shape| store.layers[shape as usize].size))
    });
    ours == theirs
}

fn ask_alike(scripts: [&Script; 2], index: u64) -> bool {
    let [ours, theirs] = scripts.map(|script| script.plan(index));
    // A trace holds only so many of the steps that a lifetime could have.
    let steps = 0..ours.steps.min(theirs.steps).min(STEPS);
    let [ours, theirs] = [(scripts[0], ours), (scripts[1], theirs)].map(
        |(script, Plan { steps: count, lifetime, repeats })| {
            // A shell command is the same work whether or not its cost is known.
            let work = |step| script.text(index, step).ok_or(script.work(index, step));
            let scratch = |step| script.exec(index, step, 1).portion.scratch;
            let step = |step| (script.think(index, step), work(step), scratch(step));
            let steps: Vec<_> = steps.clone().map(step).collect();
            let count = (!repeats).then_some(count);
            (script.reserved(index), lifetime, count, script.linger(index), steps)
        },
    );
    ours == theirs
}
