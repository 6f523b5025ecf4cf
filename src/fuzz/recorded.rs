//! The trace of any run replays to that run's summary.

use std::path::Path;

use sandtable_model::facts::{Fact, Observer};
use sandtable_model::ids::WorkloadId;
use sandtable_model::scenario::{Arrivals, Workload};
use sandtable_model::units::Time;
use serde_json::Value;

use super::{Fault, Verdict};
use crate::error::Error;
use crate::folder::{self, Folder, Records, Wanted};
use crate::results::Summary;
use crate::scenario::Scenario;
use crate::simulate::Simulate;
use crate::trace::Options;

/// Notes whether a closed loop asked again at an instant when another workload had just asked. A
/// trace does not say which came first, so a replay may take the two in the other order.
struct Ties<'a> {
    workloads: &'a [Workload],
    last: Option<(Time, WorkloadId)>,
    is_found: bool,
}

impl Observer for Ties<'_> {
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        let Fact::Arrived(sandbox) = fact else { return };
        let Some(Workload { arrivals, .. }) = self.workloads.get(sandbox.workload.index()) else {
            return;
        };
        let last = self.last.replace((now, sandbox.workload));
        self.is_found |= last.is_some_and(|(at, other)| at == now && other != sandbox.workload)
            && matches!(arrivals, Arrivals::Closed { clients, .. } if sandbox.index >= *clients);
    }
}

/// Records a run in the empty folder `out`, and replays it from there.
pub fn judge(scenario: &Scenario, out: &Path) -> Result<Verdict, Error> {
    let wanted = Wanted { trace: true, ..Wanted::default() };
    let mut folder = Folder::open(out, &[folder::TRACE], &scenario.resolved(), &[], false)?;
    let records = Records::open(&scenario.model, wanted, folder::Costs::new(), &folder)?;
    let ties = Ties { workloads: &scenario.model.workloads, last: None, is_found: false };
    let (first, (records, ties)) = scenario.simulate_watched((records, ties), |_, _| Ok(()))?;
    records.map(|records| records.close(&folder)).transpose()?;
    folder.commit()?;
    if first.summary.all.sandboxes.requested == 0 {
        return Ok(Verdict::Sound);
    }
    let layers = crate::presets::layers_from_file(out.join(folder::SCENARIO))?;
    let layers =
        layers.replaying(&out.join(folder::TRACE), &Options::default(), Some(&first.summary))?;
    let second = layers.resolve()?.simulate_checked()?;
    // Nor does it say that a closed loop, had it gone on, would have come back from its verifiers to
    // a pool.
    let model = &scenario.model;
    let may_keep_a_pool = |Workload { arrivals, options, .. }: &Workload| {
        let verifier = options.verifier.map(|it| &model.workload(it).options);
        matches!(arrivals, Arrivals::Closed { .. })
            && verifier.is_some_and(|it| it.pool.or(options.pool).is_some())
    };
    if ties.is_found || model.duration.is_some() && model.workloads.iter().any(may_keep_a_pool) {
        return Ok(Verdict::Sound);
    }
    Ok(compare([&first.summary, &second].map(|it| known_from_a_trace(scenario, it))))
}

/// Holds the summary of a run against that of its replay, both as JSON.
pub fn compare([first, second]: [String; 2]) -> Verdict {
    match first.lines().zip(second.lines()).find(|(one, other)| one != other) {
        Some((one, other)) => {
            let what =
                format!("a replay has `{}`, where its run has `{}`", other.trim(), one.trim());
            Verdict::Faulty(Fault::Replay, what)
        }
        None => Verdict::Sound,
    }
}

/// The waits of a job that is not in lockstep are explained by a run on ideal sandboxes. That one may
/// ask for rollouts, or at times, that no trace of the real run holds.
fn known_from_a_trace(scenario: &Scenario, summary: &Summary) -> String {
    let mut json = serde_json::json!(summary);
    let mut jobs = scenario.model.workloads.iter().flat_map(|it| &it.options.job);
    if jobs.any(|job| !job.is_lockstep()) {
        let explained =
            [("jobs", "step_parts_s"), ("jobs", "sandbox_idle_share"), ("inference", "idle_parts")];
        for (kind, figure) in explained {
            let each = json.get_mut(kind).and_then(Value::as_object_mut);
            each.into_iter().flat_map(|all| all.values_mut()).for_each(|it| _ = it[figure].take());
        }
    }
    format!("{json:#}")
}
