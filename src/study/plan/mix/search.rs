//! Chooses the mixes to try. It sizes each kind of node alone, then changes one key at a time and
//! sizes the cluster again, and at last trades kinds of node for each other. The best mix of each
//! supply then gets the seeds that show whether it can be relied on.

use std::collections::BTreeSet;

use super::Basis;
use super::axes::Mix;
use super::mixes::{Candidate, Mixes, Score};
use crate::error::Error;
use crate::study::plan::Verdict;

/// For each kind of node and then for the overflow, whether a mix uses it.
type Supply = Vec<bool>;

/// Costs that differ by less than this share differ by rounding.
const ROUNDING: f64 = 1e-9;
/// A setting is changed only if that saves this share of the cost. Less may well be chance.
pub const WORTHWHILE: f64 = 5e-4;
/// A setting is tried at these multiples of its value.
const CHANGES: [f64; 4] = [2.0, 0.5, 1.25, 0.8];
/// A count is tried at these multiples too. A batch that runs in waves gains nothing from a few
/// more nodes, and much from enough of them to save a wave.
const LEAPS: [f64; 3] = [2.0, 0.5, 1.5];

/// How a search along one axis goes.
#[derive(Clone, Copy)]
pub struct Line {
    pub axis: usize,
    /// Whether a mix counts as met only once it is confirmed.
    pub thoroughly: bool,
    /// A mix that costs more than this is of no use.
    pub bound: f64,
}

/// Glances at mixes until no change that it knows makes the best one cheaper.
pub fn explore(mixes: &mut Mixes<'_>) -> Result<(), Error> {
    let (space, mut found) = (mixes.space, Vec::new());
    let (kinds, mut empty) = (space.kinds(), space.origin());
    kinds.iter().for_each(|kind| empty[*kind] = 0);
    // Each kind keeps the settings that suited it alone.
    let mut tuned = empty.clone();
    for &kind in &kinds {
        let mut mix = with(&empty, kind, space.origin()[kind].max(1));
        for overflow in if space.switch().is_some() { 0..=1 } else { 1..=1 } {
            mix = with(&mix, space.axes.len(), overflow);
            let sized = size(mixes, &mix, kind, false)?;
            let best = improve(mixes, sized, false)?;
            // A cluster that has grown in vain would leave nothing to overflow.
            mix = if best.is_met { best.mix.clone() } else { mix };
            found.push(best);
        }
        let own = (0..space.axes.len()).filter(|axis| space.owner(*axis) == Some(kind));
        own.for_each(|axis| tuned[axis] = mix[axis]);
    }
    // This is the scenario as it is if no kind is searched, and otherwise all hosted, if it can be.
    let bare =
        if kinds.is_empty() { size(mixes, &empty, 0, false)? } else { mixes.look(&empty)? };
    if kinds.is_empty() {
        found.push(improve(mixes, bare, false)?);
        if let Some(switch) = space.switch() {
            let sized = size(mixes, &with(&empty, switch, 0), 0, false)?;
            found.push(improve(mixes, sized, false)?);
        }
    } else {
        found.push(bare);
    }
    // Workloads may each need a kind of their own.
    if kinds.len() > 1 && found.iter().all(|score| !score.is_met) {
        let mut all = mixes.look(&space.origin())?;
        for &kind in kinds.iter().chain(&kinds) {
            all = size(mixes, &all.mix, kind, false)?;
        }
        found.push(all);
    }
    let best = found.into_iter().reduce(|best, next| better(best, next, ROUNDING));
    if let Some(mut best) = best {
        for (axis, notch) in tuned.into_iter().enumerate().take(space.axes.len()) {
            if space.owner(axis).is_some_and(|kind| best.mix[kind] == 0) {
                best.mix[axis] = notch;
            }
        }
        improve(mixes, best, true)?;
    }
    match mixes.refused.first().filter(|_| mixes.tried.is_empty()) {
        Some((_, refusal)) => Err(refusal.clone()),
        None => Ok(()),
    }
}

/// Confirms the best mix of each supply that matters, and returns them as `Choice` holds them.
pub fn finalists(mixes: &mut Mixes<'_>) -> Result<Vec<Candidate>, Error> {
    let mut attempted = BTreeSet::new();
    loop {
        let confirmed = leaders(mixes, is_confirmed);
        let to_beat = confirmed.get(1).map_or(f64::INFINITY, |(_, second)| second.cost);
        // One source alone is what a reader will ask about, however dear it is.
        let mut open = leaders(mixes, |it| it.verdict == Verdict::Met).into_iter();
        let next = open.find(|(supply, score)| {
            !attempted.contains(supply) && (is_single(supply) || score.cost < to_beat)
        });
        let Some((supply, Score { mix, .. })) = next else { break };
        attempted.insert(supply);
        if !mixes.confirm(&mix)?.is_met {
            size(mixes, &mix, mixes.space.lead(&mix), true)?;
        }
    }
    let mut best = leaders(mixes, is_confirmed);
    // With only one supply, the runner-up is the next size of it.
    if let [(supply, only)] = &best[..] {
        let larger = mixes.space.moved(&only.mix, mixes.space.lead(&only.mix), 1);
        if larger != only.mix && mixes.confirm(&larger)?.is_met {
            best.push((supply.clone(), mixes.score(&larger)));
        }
    }
    let mut failed = leaders(mixes, |it| it.verdict != Verdict::Met);
    if best.is_empty() {
        // The nearest miss may have met no goal by chance, which more seeds would show.
        if let Some((_, nearest)) = failed.first()
            && mixes.confirm(&nearest.mix)?.is_met
        {
            return finalists(mixes);
        }
    } else {
        failed.retain(|(supply, _)| is_single(supply) && best.iter().all(|(it, _)| it != supply));
    }
    let of = |found: Vec<(Supply, Score)>| -> Vec<_> {
        found.iter().filter_map(|(_, score)| mixes.get(&score.mix).cloned()).collect()
    };
    let (mut best, basis) = (of(best), mixes.space.basis);
    let seeds = common_seeds(&best);
    best.sort_by(|a, b| a.cost(basis, seeds).total_cmp(&b.cost(basis, seeds)));
    best.extend(of(failed));
    Ok(best)
}

/// Returns how many seeds all the finalists that meet the goals were run with.
pub fn common_seeds(finalists: &[Candidate]) -> usize {
    let met = finalists.iter().filter(|finalist| finalist.verdict == Verdict::Met);
    met.map(|finalist| finalist.runs.len()).min().unwrap_or(usize::MAX)
}

/// Returns the cheapest mix along a line that meets the goals, or else the nearest to them.
pub fn fit(mixes: &mut Mixes<'_>, mix: &Mix, line: Line) -> Result<Score, Error> {
    let (space, Line { axis, .. }) = (mixes.space, line);
    let finest = if space.axes[axis].knob.is_stepped() { 1 } else { 25 };
    let first = if finest == 1 { (mix[axis] / 8).max(1) } else { 4 * finest };
    let (mut best, mut stride) = (judge(mixes, mix, line)?, first);
    let mut is_growing = best.is_met;
    if !best.is_met {
        (best, stride) = mend(mixes, best, line, first)?;
    }
    let mut side = -1;
    while best.is_met && stride >= finest {
        let around = [side, -side].map(|side| (side, space.moved(&best.mix, axis, side * stride)));
        mixes.ahead = vec![around[1].1.clone()];
        let mut has_moved = false;
        for (towards, next) in around {
            if may_beat(mixes, &next, &best) && mixes.look(&next)?.cost < best.cost {
                let next = judge(mixes, &next, line)?;
                if next.beats(&best, ROUNDING) {
                    (best, side, has_moved) = (next, towards, true);
                    break;
                }
            }
        }
        is_growing &= has_moved;
        stride = if is_growing { stride * 2 } else { stride / if has_moved { 1 } else { 2 } };
    }
    mixes.ahead.clear();
    Ok(best)
}

/// Goes up a line in growing strides until the goals are met. Also returns half the last stride.
fn mend(
    mixes: &mut Mixes<'_>,
    start: Score,
    line: Line,
    mut stride: i64,
) -> Result<(Score, i64), Error> {
    let (space, mut best, mut last) = (mixes.space, start.clone(), start);
    let counts_nodes = space.axes[line.axis].price.is_some();
    for step in 0..if counts_nodes { 12 } else { 7 } {
        let mix = space.moved(&last.mix, line.axis, stride);
        // With two nodes for each sandbox, more nodes would only stand empty.
        let is_ample = counts_nodes
            && last.peak_alive > 0
            && space.value(line.axis, &last.mix).number > 2.0 * last.peak_alive as f64;
        if mix == last.mix || is_ample {
            break;
        }
        let next = judge(mixes, &mix, line)?;
        if next.is_met {
            return Ok((next, (mix[line.axis] - last.mix[line.axis]) / 2));
        }
        best = better(best, next.clone(), ROUNDING);
        if next.cost > line.bound.max(last.cost) {
            break;
        }
        (last, stride) = (next, stride * if step < 3 { 2 } else { 4 });
    }
    Ok((best, stride))
}

/// Fits a mix along `axis`. If no value of that meets the goals, it tries the settings too.
fn size(mixes: &mut Mixes<'_>, mix: &Mix, axis: usize, thoroughly: bool) -> Result<Score, Error> {
    let (space, line) = (mixes.space, Line { axis, thoroughly, bound: f64::INFINITY });
    let mut best = fit(mixes, mix, line)?;
    for other in (0..space.axes.len()).filter(|other| space.axes[*other].price.is_none()) {
        if best.is_met {
            break;
        } else if other != axis && space.is_in_force(other, &best.mix) {
            let halved =
                with(&best.mix, other, space.axes[other].knob.scaled(best.mix[other], 0.5));
            let raised = fit(mixes, &best.mix, Line { axis: other, ..line })?;
            best = better(best, raised, ROUNDING);
            if !best.is_met {
                best = better(best, judge(mixes, &halved, line)?, ROUNDING);
            }
            // What was short before the setting was put right may now be the nodes.
            best = better(best.clone(), fit(mixes, &best.mix, line)?, ROUNDING);
        }
    }
    Ok(best)
}

/// Makes one change after another for as long as one makes the mix cheaper.
fn improve(mixes: &mut Mixes<'_>, mut best: Score, with_trades: bool) -> Result<Score, Error> {
    let space = mixes.space;
    while best.is_met && !mixes.is_spent() {
        let before = best.mix.clone();
        for (at, axis) in space.axes.iter().enumerate() {
            let scaled = |mix: &Mix, factor| with(mix, at, axis.knob.scaled(mix[at], factor));
            if axis.price.is_none() && space.is_in_force(at, &best.mix) {
                let mut changes = Vec::from(CHANGES.map(|factor| scaled(&best.mix, factor)));
                if axis.knob.path[0] == "pools" {
                    changes.push(leanest(mixes, &best.mix, at)?);
                }
                for changed in changes {
                    let lead = space.lead(&changed);
                    best = refit(mixes, best, &changed, lead, WORTHWHILE)?;
                }
            } else if axis.price.is_some() && best.mix[at] > 0 {
                for leap in LEAPS.map(|factor| scaled(&best.mix, factor)) {
                    if may_beat(mixes, &leap, &best) && mixes.look(&leap)?.beats(&best, ROUNDING) {
                        best = refit(mixes, best, &leap, at, ROUNDING)?;
                    }
                }
                let others = space.kinds().into_iter().filter(|other| with_trades && *other != at);
                for other in others {
                    let count = best.mix[at];
                    for fewer in BTreeSet::from([1, (count / 8).max(1), (count / 2).max(1)]) {
                        let traded = space.moved(&best.mix, at, -fewer);
                        best = refit(mixes, best, &traded, other, ROUNDING)?;
                    }
                }
            }
        }
        if best.mix == before {
            break;
        }
    }
    Ok(best)
}

/// Fits a changed mix along `axis`, and returns it if it beats `best` by the `margin`.
fn refit(
    mixes: &mut Mixes<'_>,
    best: Score,
    changed: &Mix,
    axis: usize,
    margin: f64,
) -> Result<Score, Error> {
    if *changed == best.mix || mixes.is_spent() {
        return Ok(best);
    }
    let next = fit(mixes, changed, Line { axis, thoroughly: false, bound: best.cost })?;
    Ok(better(best, next, margin))
}

/// Returns the mix with the lowest notch of `axis` that still meets the goals. A pool costs nothing
/// by itself, but a smaller one may let a node go.
fn leanest(mixes: &mut Mixes<'_>, mix: &Mix, axis: usize) -> Result<Mix, Error> {
    let (mut missed, mut met) = (*mixes.space.axes[axis].knob.notches.start() - 1, mix[axis]);
    while met - missed > 1 {
        let middle = i64::midpoint(missed, met);
        *if mixes.look(&with(mix, axis, middle))?.is_met { &mut met } else { &mut missed } = middle;
    }
    Ok(with(mix, axis, met))
}

/// Where the cost is that of the cluster, nodes that alone cost more than `best` need no run,
/// unless they come and go.
fn may_beat(mixes: &Mixes<'_>, mix: &Mix, best: &Score) -> bool {
    let space = mixes.space;
    let nodes: f64 = space.kinds().into_iter().map(|kind| space.spent_on(kind, mix)).sum();
    let is_elastic = space.start.model.nodes.iter().any(|group| group.is_elastic());
    *mix != best.mix && (space.basis == Basis::Step || is_elastic || nodes < best.cost)
}

fn judge(mixes: &mut Mixes<'_>, mix: &Mix, line: Line) -> Result<Score, Error> {
    if line.thoroughly { mixes.confirm(mix) } else { mixes.look(mix) }
}

/// Returns the best of the candidates that `count` for each supply, from the best to the worst.
fn leaders(mixes: &Mixes<'_>, count: fn(&Candidate) -> bool) -> Vec<(Supply, Score)> {
    let (kinds, mut leaders) = (mixes.space.kinds(), Vec::<(Supply, Score)>::new());
    for candidate in mixes.tried.iter().filter(|candidate| count(candidate)) {
        let own = kinds.iter().map(|kind| candidate.mix[*kind] > 0);
        let supply: Supply = own.chain([candidate.overflows(mixes.glance)]).collect();
        let score = mixes.score(&candidate.mix);
        // A setting that saves next to nothing stays as it was, but nodes are counted exactly.
        match leaders.iter_mut().find(|(known, _)| *known == supply) {
            Some((_, best)) => {
                let is_alike = kinds.iter().all(|kind| best.mix[*kind] == score.mix[*kind]);
                *best = better(best.clone(), score, if is_alike { WORTHWHILE } else { ROUNDING });
            }
            None => leaders.push((supply, score)),
        }
    }
    let rank = |score: &Score| if score.is_met { score.cost } else { score.shortfall };
    leaders.sort_by(|a, b| rank(&a.1).total_cmp(&rank(&b.1)));
    leaders
}

fn is_confirmed(candidate: &Candidate) -> bool {
    candidate.is_settled && candidate.verdict == Verdict::Met
}

fn is_single(supply: &Supply) -> bool {
    supply.iter().filter(|is_used| **is_used).count() <= 1
}

fn better(best: Score, next: Score, margin: f64) -> Score {
    if next.beats(&best, margin) { next } else { best }
}

fn with(mix: &Mix, axis: usize, notch: i64) -> Mix {
    let mut changed = mix.clone();
    changed[axis] = notch;
    changed
}
