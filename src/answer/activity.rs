//! What retries, snapshots, pools, projects, the cloud and events came to, in a sentence each.

use crate::error::printable;
use crate::results::{Spread, Summary};
use crate::scenario::Scenario;
use crate::words::{self, count, percent, several};

/// Of each kind of named thing.
const MOST: usize = 8;

/// Each with a label of one word.
pub fn activity(scenario: &Scenario, summary: &Summary) -> Vec<(&'static str, String)> {
    let (all, mut lines) = (&summary.activity, Vec::new());
    let name = |name: &str| printable(name, 60);
    for (event, it) in all.events.iter().take(MOST) {
        let ready = spread(it.time_to_ready_s)
            .map(|ready| format!(", ready in {ready}"))
            .unwrap_or_default();
        let never = match it.sandboxes.requested - it.time_to_ready_s.count {
            0 => String::new(),
            never => format!("; {} never became ready", count(never)),
        };
        let said = match it.occurrences {
            0 => "it never happened".into(),
            times => format!(
                "{}, for {}; {} arrived meanwhile{ready}{never}",
                if times == 1 { "once".into() } else { several(times, "time") },
                words::seconds(it.length_s),
                several(it.sandboxes.requested, "sandbox")
            ),
        };
        lines.push(("Event", format!("{}: {said}", name(event))));
    }
    if let Some(unanswered @ 1..) = summary.placement.unanswered {
        lines.push((
            "Silence",
            format!("{} went to nodes that did not answer", several(unanswered, "placement")),
        ));
    }
    if let Some(it) = &all.retries {
        let served = spread(it.time_to_served_s)
            .map(|served| format!("; the rest were served in {served}"))
            .unwrap_or_default();
        let gave_up = percent(it.gave_up_share.unwrap_or(0.0));
        lines.push((
            "Retries",
            format!(
                "{} in all; {} ({gave_up}) gave up{served}",
                count(it.count),
                several(it.gave_up, "client")
            ),
        ));
    }
    if let Some((it, stall)) = all.forks.as_ref().and_then(|it| Some((it, it.stall_s.p50?))) {
        let ready = spread(it.child_ready_s)
            .map(|ready| format!("; children were ready in {ready}"))
            .unwrap_or_default();
        lines.push((
            "Forks",
            format!(
                "{}, with a stall of {} at the median{ready}",
                count(it.stall_s.count),
                words::seconds(stall)
            ),
        ));
    }
    if let Some(it) = all.pauses.as_ref().filter(|it| it.count > 0) {
        let resume = spread(it.resume_s)
            .map(|resume| format!("; a resume took {resume}"))
            .unwrap_or_default();
        lines.push((
            "Pauses",
            format!(
                "{}, with {} swapped out{resume}",
                count(it.count),
                words::bytes(it.swapped_bytes as f64)
            ),
        ));
    }
    for (pool, it) in all.pools.iter().take(MOST) {
        let reset =
            spread(it.reset_s).map(|reset| format!("; a reset took {reset}")).unwrap_or_default();
        let (idle, boots) =
            (percent(it.idle_share.unwrap_or(0.0)), several(it.boot_s.count, "boot"));
        lines.push((
            "Pool",
            format!(
                "{}: {boots}, at most {} lent at once, idle {idle} of the time{reset}",
                name(pool),
                count(it.peak_lent)
            ),
        ));
    }
    for (project, it) in all.projects.iter().take(MOST) {
        let [asked, quota, rate, peak] =
            [it.requested, it.over_quota, it.over_rate, it.peak_sandboxes].map(count);
        lines.push(("Project", format!("{}: at most {peak} at once; of {asked} asked for, {quota} met a quota and {rate} a rate limit", name(project))));
    }
    if let Some(it) = &all.cloud {
        let cost = summary
            .cost
            .cloud
            .map(|cost| format!(", which cost {}", scenario.prices.money(cost)))
            .unwrap_or_default();
        let (share, nodes) = (percent(it.share.unwrap_or(0.0)), several(it.peak_nodes, "node"));
        let hours = words::amount(it.node_hours, "node hour");
        lines.push((
            "Cloud",
            format!(
                "{} ({share}) on at most {nodes}, for {hours}{cost}",
                several(it.sandboxes, "sandbox")
            ),
        ));
    }
    if let Some((it, time)) =
        all.waste.as_ref().and_then(|it| Some((it, it.sandbox_share.filter(|share| *share > 0.0)?)))
    {
        let work = it
            .core_share
            .map(|work| format!(" and {} of the CPU work", percent(work)))
            .unwrap_or_default();
        lines.push((
            "Waste",
            format!(
                "{} of sandbox time{work} went into sandboxes that failed or expired",
                percent(time)
            ),
        ));
    }
    lines
}

fn spread(spread: Spread) -> Option<String> {
    Some(format!(
        "{} at the median and {} at p99",
        words::seconds(spread.p50?),
        words::seconds(spread.p99?)
    ))
}
