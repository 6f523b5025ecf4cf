//! The trace of any run replays to that run's summary.

use std::path::Path;

use serde_json::Value;

use super::{Fault, Verdict};
use crate::error::Error;
use crate::folder::{self, Folder, Records, Wanted};
use crate::results::Summary;
use crate::scenario::Scenario;
use crate::simulate::Simulate;
use crate::trace::Options;

/// Records a run in the empty folder `out`, and replays it from there.
pub fn judge(scenario: &Scenario, out: &Path) -> Result<Verdict, Error> {
    let wanted = Wanted { trace: true, ..Wanted::default() };
    let mut folder = Folder::open(out, &[folder::TRACE], &scenario.resolved(), &[], false)?;
    let records = Records::open(&scenario.model, wanted, folder::Costs::new(), &folder)?;
    let (first, records) = scenario.simulate_watched(records, |_, _| Ok(()))?;
    records.map(|records| records.close(&folder)).transpose()?;
    folder.commit()?;
    if first.summary.all.sandboxes.requested == 0 {
        return Ok(Verdict::Sound);
    }
    let layers = crate::presets::layers_from_file(out.join(folder::SCENARIO))?;
    let layers =
        layers.replaying(&out.join(folder::TRACE), &Options::default(), Some(&first.summary))?;
    let second = layers.resolve()?.simulate_checked()?;
    Ok(compare([&first.summary, &second].map(known_from_a_trace)))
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

/// An asynchronous job's waits are explained by a run on ideal sandboxes. Where the real run was cut
/// short, that one asks for rollouts which no trace of the real run holds.
fn known_from_a_trace(summary: &Summary) -> String {
    let mut json = serde_json::json!(summary);
    if summary.all.sandboxes.unfinished > 0
        && let Some(jobs) = json.get_mut("jobs").and_then(Value::as_object_mut)
    {
        for job in jobs.values_mut().filter(|job| job.get("staleness").is_some()) {
            job["step_parts_s"].take();
        }
    }
    format!("{json:#}")
}
