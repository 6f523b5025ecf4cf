//! What became of the sandboxes and their commands, and so what the latencies leave out.

use sandtable_model::facts::NodeGauge;
use sandtable_model::lifecycle::{Reason, State};

use crate::report::chart::Measure;
use crate::report::page::{self, Capped, Table};
use crate::results::{Results, Summary, WorkloadSummary};
use crate::words;

pub fn sentences(results: &Results) -> Vec<String> {
    let all = &results.summary.all;
    let counts = all.sandboxes;
    if counts.requested == 0 {
        return Vec::new();
    }
    let some = |count: u64| {
        let share = words::percent(count as f64 / counts.requested as f64);
        format!("{} ({share})", words::several(count, "sandbox"))
    };
    let was = |count| if count == 1 { "was" } else { "were" };
    let lost = counts.rejected + counts.failed + counts.expired;
    let mut sentences = vec![match counts.completed {
        done if done == counts.requested => "Every sandbox completed.".into(),
        0 if lost > 0 => "No sandbox completed.".into(),
        0 => "No sandbox completed, and none was rejected, failed or expired.".into(),
        done if lost > 0 => format!("{} completed.", some(done)),
        done => format!("{} completed, and none was rejected, failed or expired.", some(done)),
    }];
    sentences.extend(all.reasons.iter().map(|(reason, &count)| {
        let was = was(count);
        let fate = match reason {
            Reason::NoCapacity => format!("{was} rejected because the scheduler found no room"),
            Reason::QueueTimeout => format!("{was} rejected after waiting too long in the queue"),
            Reason::TooLarge => format!("{was} rejected because not even an empty node would do"),
            Reason::OutOfMemory => format!("{was} killed because the node ran out of memory"),
            Reason::NoImage => "failed because a layer of the image was still to be packed".into(),
            Reason::BadRead => "failed because a guest read wrong bytes from a layer".into(),
            Reason::Quota => format!("{was} rejected by a project's quota"),
            Reason::RateLimit => format!("{was} rejected by a project's rate limit"),
            Reason::NodeLost => "failed with a node that was lost".into(),
            Reason::SpotLoss => "failed because the cloud took a node away".into(),
            Reason::ClientTimeout => "failed because the client had given up".into(),
            Reason::Straggler => {
                format!("{was} stopped because the trainer had enough of the batch")
            }
            Reason::Ttl => "expired at the end of the time to live".into(),
            Reason::Idle => "expired after idling too long".into(),
            Reason::CommandFailed => "failed because a command's exit status was not 0".into(),
            Reason::CommandTimeout => "failed because a command took too long".into(),
            Reason::OutputLimit => "failed because a command printed too much".into(),
            other => format!("ended as {} ({})", other.outcome().name(), other.name()),
        };
        format!("{} {fate}.", some(count))
    }));
    if let count @ 1.. = counts.unfinished {
        let (some, was) = (some(count), was(count));
        sentences.push(format!("{some} {was} unfinished: still alive or queued as the run ended."));
    }
    if let count @ 1.. = counts.requested - all.time_to_ready_s.count {
        sentences.push(format!(
            "The latencies in this report leave out the {} that never became ready.",
            some(count)
        ));
    }
    let usage = crate::answer::usage(&results.summary);
    sentences.extend(usage.map(|usage| format!("The work took {usage}.")));
    sentences.push(commands(results));
    sentences
}

/// Returns sentences on failures and slow commands, which the time to ready does not show. Each
/// sentence starts with a space.
pub fn warnings(results: &Results) -> String {
    let (summary, mut text) = (&results.summary, String::new());
    if let Some(&count) = summary.all.reasons.get(&Reason::TooLarge) {
        text += &format!(" {} too large for any node.", were(count));
    }
    if let count @ 1.. = summary.all.sandboxes.failed {
        text += &format!(" {} failed.", words::several(count, "sandbox"));
    }
    if let Some(p99) = summary.exec_slowdown.p99.filter(|p99| *p99 >= 1.5) {
        let why = match results.timeline.cores_ran_short() {
            _ if summary.world != "sim" => "",
            _ if was_interrupted(summary) => ", with any pause or event",
            false if results.timeline.has(NodeGauge::Waiting) => ", and some waited for storage",
            false if results.timeline.has(NodeGauge::Crowded) => {
                ", and busy threads slowed each other"
            }
            true => ", and nodes ran short of cores",
            false => ", but not from sharing CPU",
        };
        text += &format!(" Commands had a slowdown of {} at p99{why}.", Measure::Ratio.words(p99));
    }
    text
}

/// Writes `1 sandbox was` or `2 sandboxes were`.
pub fn were(count: u64) -> String {
    format!("{} {}", words::several(count, "sandbox"), if count == 1 { "was" } else { "were" })
}

/// Describes the commands' slowdown. That includes a backend's cost and a slow node, so sharing is
/// blamed only if cores did run short.
fn commands(results: &Results) -> String {
    let (summary, slowdown) = (&results.summary, results.summary.exec_slowdown);
    if summary.all.exec_s.count == 0 {
        let any_ran = results.timeline.rows.iter().any(|row| row.sandboxes(State::Running) > 0.0);
        return if any_ran { "No command finished." } else { "No command ran." }.into();
    }
    let finished = words::several(summary.all.exec_s.count, "command");
    let Some([p50, p99, max]) = (|| Some([slowdown.p50?, slowdown.p99?, slowdown.max?]))() else {
        return format!("{finished} finished.");
    };
    let [median, tail, worst] = [p50, p99, max].map(|ratio| Measure::Ratio.words(ratio));
    let took = format!(
        "Against its time alone on an ideal node, a command took {median} as long at the median, \
         {tail} at p99 and {worst} at worst"
    );
    if max < 1.005 {
        format!("{finished} finished, and none took longer than it would alone.")
    } else if was_interrupted(summary) {
        format!("{finished} finished. {took}, with any pause or event.")
    } else if summary.world != "sim" {
        format!("{finished} finished. {took}.")
    } else if [NodeGauge::Waiting, NodeGauge::Crowded]
        .into_iter()
        .any(|gauge| results.timeline.has(gauge))
    {
        let sharing = if results.timeline.cores_ran_short() { "At times a" } else { "No" };
        format!(
            "{finished} finished. {took}, with any wait for storage and any crowding of cores. {sharing} node ran short of cores."
        )
    } else if results.timeline.cores_ran_short() {
        format!(
            "{finished} finished. At times a node had more to run than cores, which slows every \
             command on it. {took}, any cost of starting it included."
        )
    } else {
        format!(
            "{finished} finished, and none was slowed by sharing CPU: no node ever ran short of \
             cores. {took}, which is down to the cost of starting it or to the node’s speed."
        )
    }
}

fn was_interrupted(summary: &Summary) -> bool {
    summary.activity.pauses.is_some() || !summary.activity.events.is_empty()
}

/// Returns a table with a row for each workload, the largest first, if there are several.
pub fn workloads(summary: &Summary) -> Option<Table> {
    let mut workloads: Vec<_> = summary.workloads.iter().collect();
    workloads.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.sandboxes.requested));
    let rows = workloads.into_iter().map(|(name, figures)| {
        let WorkloadSummary { sandboxes: s, time_to_ready_s: ready, exec_s: exec, .. } = figures;
        let counts = [s.requested, s.completed, s.rejected + s.failed, s.expired, s.unfinished];
        let times = [ready.p50, ready.p99, exec.p99].map(|t| t.map_or("–".into(), words::seconds));
        [page::name(name)].into_iter().chain(counts.map(words::count)).chain(times).collect()
    });
    (rows.len() > 1).then(|| Table {
        columns: page::heads(&[
            "Workload",
            "Asked for",
            "Completed",
            "Rejected or failed",
            "Expired",
            "Unfinished",
            "Ready, p50",
            "Ready, p99",
            "Command, p99",
        ]),
        rows: Capped::new(rows, 30, "workload", ", none of them larger, which summary.json has"),
    })
}
