//! Finds the assumptions that the answer depends on, by making each a tenth worse and searching again.

use std::collections::BTreeSet;

use super::knob::Knob;
use super::{Point, Series, early};
use crate::error::{Error, ErrorKind};
use crate::results::Summary;
use crate::scenario::Layers;
use crate::study::standing::worst_shortfall;
use crate::study::{Amount, LIGHT, Runner, Standing};

/// What one change does to the answer.
pub struct Sensitivity {
    pub change: String,
    pub keys: Vec<String>,
    /// The goal that stands worst at the old answer.
    pub worst: Option<Standing>,
    /// The most generous notch that misses the goals, and the least generous one found to meet them.
    pub missed: Option<i64>,
    pub met: Option<i64>,
    layers: Layers,
    /// If this stands for several changes at once, the list names each of them.
    parts: Vec<Self>,
}

/// Some keys that change together. `*` is any table, and a key stands for all that is below it.
pub(super) struct Assumption {
    /// Follows the size of the change, as in `10% longer lives`.
    change: &'static str,
    rising: &'static [&'static str],
    falling: &'static [&'static str],
}

const fn rising(change: &'static str, rising: &'static [&'static str]) -> Assumption {
    Assumption { change, rising, falling: &[] }
}

const fn falling(change: &'static str, falling: &'static [&'static str]) -> Assumption {
    Assumption { change, rising: &[], falling }
}

pub(super) const ASSUMPTIONS: &[Assumption] = &[
    Assumption {
        change: "more sandboxes in the same time",
        rising: &[
            "workloads.*.count",
            "workloads.*.arrivals.poisson",
            "workloads.*.arrivals.closed",
            "workloads.*.arrivals.bursts.size",
            "jobs.*.batch",
        ],
        falling: &["workloads.*.arrivals.every"],
    },
    rising("longer lives", &["workloads.*.lifetime", "workloads.*.steps", "phases.*.steps"]),
    rising("more CPU reserved", &["workloads.*.cpu"]),
    rising("more memory reserved", &["workloads.*.memory"]),
    falling("lower limit of sandboxes on a node", &["nodes.*.max_sandboxes"]),
    rising(
        "more memory resident",
        &["workloads.*.resident", "workloads.*.growth", "workloads.*.scratch"],
    ),
    rising(
        "larger layers and writes",
        &["layers.*.size", "layers.*.unpack.size", "workloads.*.writes"],
    ),
    rising(
        "heavier commands",
        &[
            "workloads.*.exec.cpu",
            "workloads.*.exec.wait",
            "phases.*.exec.cpu",
            "phases.*.exec.wait",
        ],
    ),
    falling(
        "shorter thinks",
        &["workloads.*.think", "workloads.*.tokens", "phases.*.think", "phases.*.tokens"],
    ),
    rising("faster inference", &["inference.*.rate", "inference.*.full_rate"]),
    falling("shorter training", &["jobs.*.train"]),
    rising(
        "slower creates and stops",
        &[
            "backends.*.create",
            "backends.*.stop",
            "backends.*.restore",
            "backends.*.child",
            "backends.*.reset",
            "pools.*.reset",
        ],
    ),
    falling("fewer start slots", &["nodes.*.start_slots"]),
    rising("older views", &["scheduler.probe_interval", "scheduler.pull_interval"]),
];
/// This many of the groups bear on a cluster's capacity. If runs are long, the rest are first tried
/// together.
const ON_ROOM: usize = 5;
const CHANGE: f64 = 0.1;
const WHOLE: [&str; 8] =
    ["count", "batch", "closed", "size", "steps", "tokens", "start_slots", "max_sandboxes"];
/// How much more generous than the answer to try, in this order, passing over what is settled.
const LADDER: [f64; 6] = [1.0 / 0.9, 1.05, 1.25, 1.5, 2.0, 4.0];

/// Returns the effect of each change, starting with those that move the answer most.
pub fn study(
    runner: Runner<'_>,
    layers: &Layers,
    series: &Series,
) -> Result<Vec<Sensitivity>, Error> {
    let (knob, answer) = (&series.knob, series.subject());
    let each = |assumptions: &[Assumption]| -> Vec<_> {
        assumptions.iter().filter_map(|assumption| assumption.apply(layers, knob, answer)).collect()
    };
    let (on_room, others) = ASSUMPTIONS.split_at(ON_ROOM);
    let (mut all, parts) = (each(on_room), each(others));
    if answer.effort() < LIGHT || parts.len() < 2 {
        all.extend(parts);
    } else {
        let worsen = |layers: Layers, next: &Assumption| {
            next.apply(&layers, knob, answer).map_or(layers, |one| one.layers)
        };
        let changes: Vec<_> = parts.iter().map(|part| part.change.as_str()).collect();
        let (change, keys) = (
            format!("all at once: {}", changes.join(", ")),
            parts.iter().flat_map(|part| part.keys.clone()).collect(),
        );
        let layers = others.iter().fold(layers.clone(), worsen);
        all.push(Sensitivity { change, keys, worst: None, missed: None, met: None, layers, parts });
    }
    let seeds = hardest_seeds(series);
    let ladder = LADDER.map(|factor| knob.scaled(answer.notch, factor));
    loop {
        if let Some(together) = all.pop_if(|last| last.missed.is_some() && !last.parts.is_empty()) {
            all.extend(together.parts);
        }
        let next = |one: &Sensitivity| match one.missed {
            None => one.met.is_none().then_some(answer.notch),
            Some(missed) => {
                ladder.into_iter().find(|at| *at > missed && one.met.is_none_or(|met| *at < met))
            }
        };
        let round: Vec<_> =
            all.iter().enumerate().filter_map(|(which, one)| Some((which, next(one)?))).collect();
        if round.is_empty() {
            break;
        }
        let runs = runner.each(
            round.len() * seeds.len(),
            "trying other assumptions",
            |number, simulate| {
                let (which, notch) = round[number / seeds.len()];
                let scenario = knob.scenario(&all[which].layers, notch);
                match scenario.and_then(|it| {
                    early::settle(&it.reseeded(seeds[number % seeds.len()]), simulate)
                }) {
                    Err(error) if error.kind() != ErrorKind::Input => Err(error),
                    ran => Ok(ran.ok().map(|results| results.summary)),
                }
            },
        )?;
        for ((which, notch), runs) in round.into_iter().zip(runs.chunks(seeds.len())) {
            let runs: Option<Vec<&Summary>> = runs.iter().map(Option::as_ref).collect();
            let (goals, one) = (runs.as_deref().map(Standing::of), &mut all[which]);
            let is_met = goals.as_ref().is_some_and(|goals| goals.iter().all(|goal| goal.met));
            *if is_met { &mut one.met } else { &mut one.missed } = Some(notch);
            if notch == answer.notch {
                one.worst = goals.as_deref().and_then(Standing::tightest).cloned();
            }
        }
    }
    let shortfall =
        |one: &Sensitivity| one.worst.as_ref().map_or(f64::INFINITY, Standing::shortfall);
    all.sort_by(|a, b| b.missed.cmp(&a.missed).then(shortfall(b).total_cmp(&shortfall(a))));
    Ok(all)
}

/// Returns the seeds that decide the answer. Among those that meet the goals there, the ones that
/// missed just past it come first, and then those with the least to spare. Long runs get one seed.
fn hardest_seeds(series: &Series) -> Vec<u64> {
    let (answer, missed) =
        (series.subject(), series.edge().map(|edge| edge.missed()).unwrap_or_default());
    let met = answer.tried().filter(|(_, run)| run.summary.goals_met != Some(false));
    let mut seeds: Vec<_> = met
        .map(|(at, run)| (missed.contains(&at), worst_shortfall(&run.summary), run.summary.seed))
        .collect();
    seeds.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
    let count = match LIGHT / answer.effort().max(1) {
        0 => 1,
        affordable => (affordable / 4).clamp(4, 32),
    };
    seeds.into_iter().take(count as usize).map(|(.., seed)| seed).collect()
}

impl Assumption {
    /// Returns `None` if the scenario has none of the group's keys, or if the plan searches one of
    /// them.
    fn apply(&self, layers: &Layers, knob: &Knob, answer: &Point) -> Option<Sensitivity> {
        let searched: Vec<_> = knob.path.iter().map(String::as_str).collect();
        if self.factor(&searched, CHANGE).is_some() && searched[0] != "nodes" {
            return None;
        }
        let in_force = answer.scenario.tables_in_force();
        let (layers, keys) = self.worsen(layers, CHANGE, &in_force, |path| path == searched)?;
        let change = self.words(CHANGE);
        Some(Sensitivity {
            change,
            keys,
            worst: None,
            missed: None,
            met: None,
            layers,
            parts: Vec::new(),
        })
    }

    pub fn words(&self, share: f64) -> String {
        format!("{} {}", crate::words::percent(share), self.change)
    }

    /// Makes the group's keys worse by a `share`, in the tables that are `in_force`. Returns the
    /// keys too, or `None` if there are none.
    pub fn worsen(
        &self,
        layers: &Layers,
        share: f64,
        in_force: &BTreeSet<String>,
        is_searched: impl Fn(&[&str]) -> bool,
    ) -> Option<(Layers, Vec<String>)> {
        let mut keys = Vec::new();
        let layers = layers.clone().rewritten(|path, text| {
            let (pattern, factor) = self.factor(path, share).filter(|_| !is_searched(path))?;
            let amount = Amount::parse(path, text).filter(|amount| amount.number > 0.0)?;
            if pattern.contains('*') && !in_force.contains(&crate::scenario::dotted(&path[..2])) {
                return None;
            }
            let mut number = amount.with(amount.number * factor).number;
            if path.last().is_some_and(|key| WHOLE.contains(key)) && amount.unit.is_empty() {
                // A change of one in a small count would be far more than a tenth.
                number = Some(number.round()).filter(|whole| *whole != amount.number)?;
            }
            let key = crate::scenario::dotted(&path[..pattern.split('.').count()]);
            if !keys.contains(&key) {
                keys.push(key);
            }
            Some(amount.with(number).to_string())
        });
        (!keys.is_empty()).then_some((layers, keys))
    }

    fn factor(&self, path: &[&str], share: f64) -> Option<(&'static str, f64)> {
        // When a count rises, the gap between its items falls so that the total time stays the same.
        let fall = if self.rising.is_empty() { 1.0 - share } else { 1.0 / (1.0 + share) };
        let rising = self.rising.iter().map(|pattern| (*pattern, 1.0 + share));
        let mut all = rising.chain(self.falling.iter().map(|pattern| (*pattern, fall)));
        all.find(|(pattern, _)| {
            let mut keys = path.iter();
            pattern
                .split('.')
                .all(|part| keys.next().is_some_and(|key| part == "*" || part == *key))
        })
    }
}
