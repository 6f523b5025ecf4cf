//! Finds the batches of a training job: crowds of one size, each of which comes once the one before
//! it has ended.

use sandtable_model::units::{Span, Time};
use sandtable_workload::Script;

use super::arrivals::{Form, Pattern, Times, crowds, pace, pauses, rate};
use super::comparison::life;
use super::sample::{Reservoir, Sample};
use super::shape::{Unit, shape};

const FEWEST_BATCHES: u64 = 3;
const SMALLEST_BATCH: u64 = 8;

/// Returns the job that asks for these arrivals, if they are a job's. `script` replays them.
pub(super) fn job(times: Times<'_>, script: &Script) -> Option<Form> {
    pauses(times).into_iter().find_map(|pause| with_pause(times, script, pause))
}

/// Tries the batches that hold no gap longer than `pause`.
fn with_pause(times: Times<'_>, script: &Script, pause: Span) -> Option<Form> {
    let sizes = Sample::new(crowds(times, pause).map(|crowd| crowd.size));
    let batch = sizes.at(1, 2);
    // The trace may begin or end within a batch, and may have lost some rollouts.
    let odd = sizes.values.iter().filter(|size| size.abs_diff(batch) > batch / 10).count();
    let whole = (sizes.len() - odd) as u64;
    if whole < FEWEST_BATCHES || batch < SMALLEST_BATCH || odd > 2 + sizes.len() / 10 {
        return None;
    }
    let (mut trains, mut overlaps, mut steps) = (Reservoir::default(), 0, Vec::new());
    let (mut ended, mut lives) = (None::<Time>, times.iter().zip(0..));
    for crowd in crowds(times, pause) {
        overlaps += u64::from(ended > Some(crowd.start));
        ended.inspect(|ended| trains.push((crowd.start - *ended).0));
        let members = lives.by_ref().take(crowd.size as usize);
        ended = members.map(|(arrival, index)| arrival + life(script, index, &mut steps)).max();
    }
    let (trains, per_second) = (Sample::from(trains), pace(times, pause));
    let mut keys = vec![("batch", batch.to_string()), ("train", shape(&trains, Unit::Time)?)];
    keys.extend(per_second.map(|it| ("rate", format!("\"{}\"", rate(it)))));
    let pattern = Pattern::Job { batch, per_second };
    (3 * overlaps <= trains.count).then_some(Form { start: times.start, keys, pattern })
}
