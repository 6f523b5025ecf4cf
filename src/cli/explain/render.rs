//! A sandbox's history as lines for a terminal.

use std::collections::BTreeMap;

use sandtable_model::lifecycle::Reason;

use crate::cli::columns;
use crate::explain::{Attempt, Detail, History, Interval, NodeVerdict, Verdict};
use crate::results::Summary;
use crate::words::{self, seconds};

/// Renders the history. A list of more than `most` rows is cut short.
pub fn tell(history: &History, summary: &Summary, most: usize) -> Vec<String> {
    let History { sandbox, outcome, spent_s: spent, .. } = history;
    let reason = history.reason.map(|reason| format!(" ({})", reason.name())).unwrap_or_default();
    let node = history.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let ready = history.time_to_ready_s.map_or("It never became ready.".into(), |ready| {
        let usual = summary.all.time_to_ready_s;
        let usual = usual.p50.zip(usual.p99).map(|(p50, p99)| {
            format!(", where the run’s p50 is {} and its p99 {}", seconds(p50), seconds(p99))
        });
        format!("It was ready after {}{}.", seconds(ready), usual.unwrap_or_default())
    });
    let parts = [
        ("in the queue", spent.queue),
        ("for a start slot", spent.start_slot),
        ("create", spent.create),
        ("idle", spent.idle),
        ("commands", spent.commands),
        ("paused", spent.paused),
        ("stalled for its fork", spent.fork),
        ("stop", spent.stop),
    ];
    let parts = parts.iter().filter(|(_, spent)| *spent > 0.0);
    let parts: Vec<_> = parts.map(|(name, spent)| format!("{} {name}", seconds(*spent))).collect();
    let mut lines = vec![
        format!("{sandbox}: {outcome}{reason}{node}"),
        format!(
            "It asked for {} CPU and {} at {}. {ready}",
            history.cpu,
            words::bytes(history.memory_bytes as f64),
            clock(history.arrival_s)
        ),
    ];
    lines.extend((!parts.is_empty()).then(|| format!("Its time: {}.", parts.join(", "))));
    lines.extend([String::new(), "Timeline".into()]);
    lines.extend(timeline(history, most));
    for attempt in &history.placements {
        lines.push(String::new());
        lines.extend(placement(attempt, most));
    }
    lines.extend(
        history
            .unanswered
            .iter()
            .map(|node| format!("It waited for {node}, which never answered.")),
    );
    lines.extend(closing(history).into_iter().flat_map(|line| [String::new(), line]));
    lines
}

/// Returns notes on the placement that the attempts which were shown do not cover.
fn closing(history: &History) -> Vec<String> {
    if history.tries == 0 {
        let why = if history.node.is_some() {
            "No policy was asked: it went to a pool’s member, to its parent’s node or to the cloud."
        } else if history.queued_behind.is_some() {
            "No node was ever looked for: it waited for a pool’s member, or behind others."
        } else if history.reason == Some(Reason::TooLarge) {
            "No node was looked for: not even an empty one could hold it."
        } else {
            "No node was looked for."
        };
        return vec![why.into()];
    }
    let untold = history.tries - history.placements.len() as u64;
    let untold = (untold > 0).then(|| {
        format!("A node was looked for {} more, in vain.", words::several(untold, "time"))
    });
    let was_chosen = history.placements.iter().any(|attempt| attempt.chosen == history.node);
    let spilled = history.node.as_ref().filter(|_| !was_chosen);
    let spilled =
        spilled.map(|node| format!("It went to {node} in the cloud, which no policy sees."));
    untold.into_iter().chain(spilled).collect()
}

/// Renders the timeline. A long one shows its start, the most delayed commands, and its end.
fn timeline(history: &History, most: usize) -> Vec<String> {
    let all = &history.timeline;
    let lost = |at: &usize| match all[*at].detail {
        Some(Detail::Command { alone_s, .. }) => all[*at].length_s - alone_s,
        _ => f64::NEG_INFINITY,
    };
    let mut worst: Vec<_> = (0..all.len()).collect();
    worst.sort_by(|a, b| lost(b).total_cmp(&lost(a)));
    worst.truncate(3);
    let is_shown =
        |at: usize| all.len() <= most || at < 6 || at + 2 >= all.len() || worst.contains(&at);
    let mut rows = Vec::new();
    for (at, interval) in all.iter().enumerate() {
        if is_shown(at) {
            let (start, length) = (clock(interval.start_s), seconds(interval.length_s));
            rows.push(vec![start, interval.state.into(), length, detail(history, interval)]);
        } else if is_shown(at - 1) {
            rows.push(vec!["…".into()]);
        }
    }
    rows.extend((history.timeline_left_out > 0).then(|| vec!["…".into()]));
    rows.push(vec![clock(history.ended_s), history.outcome.into()]);
    columns(&rows)
}

fn detail(history: &History, interval: &Interval) -> String {
    match interval.detail {
        Some(Detail::Create { swap_s, image_s, cpu_s, lock_s, wait_s, lost_s }) => {
            let lost = lost_s
                .filter(|lost| *lost > 0.0)
                .map(|lost| format!("; {} of it lost to other sandboxes", seconds(lost)));
            let [image, cpu, lock, wait] = [image_s, cpu_s, lock_s, wait_s].map(seconds);
            let image = if image_s > 0.0 { format!("image {image}, ") } else { String::new() };
            let swap = swap_s.map_or(String::new(), |it| format!("swap {}, ", seconds(it)));
            format!("{swap}{image}CPU {cpu}, lock {lock}, wait {wait}{}", lost.unwrap_or_default())
        }
        Some(Detail::Command { number, alone_s, finished }) => {
            let abandoned = if finished { "" } else { "; abandoned" };
            format!("number {number}, which takes {} alone{abandoned}", seconds(alone_s))
        }
        None => history
            .queued_behind
            .filter(|_| interval.state == "queue")
            .map(|ahead| format!("it joined behind {}", words::count(ahead)))
            .unwrap_or_default(),
    }
}

fn placement(attempt: &Attempt, most: usize) -> Vec<String> {
    let view = match attempt.view_age_s {
        0.0 => "a fresh view".into(),
        age => format!("a view {} old", seconds(age)),
    };
    let chose =
        attempt.chosen.as_ref().map_or("took no node".into(), |node| format!("chose {node}"));
    let mut lines = vec![format!(
        "Placement at {}: replica {}, with {view}, {chose}",
        clock(attempt.at_s),
        attempt.replica
    )];
    let load = |node: &NodeVerdict| node.truth.map_or(f64::INFINITY, |truth| truth.load);
    let mut nodes: Vec<_> = attempt.nodes.iter().collect();
    nodes.sort_by(|a, b| a.verdict.cmp(&b.verdict).then(load(a).total_cmp(&load(b))));
    let mut rows = vec![["node", "believed", "true", "verdict"].map(String::from).to_vec()];
    let mut rest = BTreeMap::<Verdict, u64>::new();
    for alike in nodes.chunk_by(|a, b| a.verdict == b.verdict) {
        let shown = if nodes.len() <= most {
            alike.len()
        } else if alike[0].verdict == Verdict::OtherBackend {
            0
        } else {
            alike.len().min(3)
        };
        rows.extend(alike[..shown].iter().map(|node| {
            let believed = Some(node.believed).filter(|_| node.verdict != Verdict::Lost);
            let [believed, truth] = [believed, node.truth].map(|held| {
                let Some(held) = held else { return "–".into() };
                format!("{} ({})", words::percent(held.load), words::count(held.sandboxes))
            });
            vec![node.node.clone(), believed, truth, node.verdict.words().into()]
        }));
        rest.extend(
            (alike.len() > shown).then(|| (alike[0].verdict, (alike.len() - shown) as u64)),
        );
    }
    lines.extend(columns(&rows));
    let rest: Vec<_> = rest
        .iter()
        .map(|(verdict, count)| format!("{} × {}", words::count(*count), verdict.words()))
        .collect();
    let rest = (!rest.is_empty())
        .then(|| format!(" Other nodes, which --all lists: {}.", rest.join(", ")));
    lines.push(format!("  Each is a load, and a count of sandboxes.{}", rest.unwrap_or_default()));
    let count = |is: &dyn Fn(&NodeVerdict) -> bool| {
        words::count(nodes.iter().filter(|node| is(node)).count() as u64)
    };
    let fits = |node: &NodeVerdict| node.truth.is_some_and(|truth| truth.fits);
    let best = nodes.iter().filter(|node| fits(node)).min_by(|a, b| load(a).total_cmp(&load(b)));
    let best = best.map(|node| {
        format!(" The emptiest with room was {}, at {}.", node.node, words::percent(load(node)))
    });
    lines.push(format!(
        "  Nodes with room: {} in the view, {} in truth.{}",
        count(&|node| node.believed.fits),
        count(&fits),
        best.unwrap_or_default()
    ));
    lines
}

fn clock(seconds: f64) -> String {
    format!("{seconds:.3} s")
}
