//! Reads `[events]`.

use std::ops::Range;

use sandtable_model::ids::WorkloadId;
use sandtable_model::limits;
use sandtable_model::scenario::Scenario;
use sandtable_model::scenario::incidents::{Disruption, Incident, NodeFault, Targets, WHOLE};
use sandtable_model::units::Time;

use super::field::{Field, Fields};
use super::quantity;
use crate::error::Error;

/// An event has one of these, each with the keys that only it takes.
pub const EFFECTS: [&[&str]; 9] = [
    &["pause", "swap"],
    &["crash"],
    &["drain"],
    &["cut_off"],
    &["slow", "speed"],
    &["fail_creates"],
    &["store"],
    &["restart"],
    &["vanish", "share"],
];
const KEYS: [&str; 4] = ["at", "rate", "for", "skip"];
const MOST_A_SECOND: f64 = 1000.0;

/// What the events may name.
pub struct Scene<'a> {
    pub model: &'a Scenario,
    pub nodes: &'a Field<'a>,
    /// The workloads that have `count = 0`.
    pub dropped: &'a [&'a str],
}

impl Scene<'_> {
    /// The events, and the names of those that are left out.
    pub fn events(
        &self,
        table: &Field<'_>,
        notes: &mut Vec<String>,
    ) -> Result<(Vec<Incident>, Vec<String>), Error> {
        let (mut incidents, mut skipped, mut endless) = (Vec::new(), Vec::new(), None);
        for (name, fields) in table.tables(&[&KEYS[..], &EFFECTS.concat()].concat(), "outage")? {
            let is_skipped = fields.maybe("skip", Field::flag)?.unwrap_or(false);
            let Some(effect) =
                (!is_skipped).then(|| self.effect(&fields, notes)).transpose()?.flatten()
            else {
                skipped.push(name.into());
                continue;
            };
            let incident = Incident {
                name: name.into(),
                at: Time::ZERO
                    + fields.maybe("at", |f| f.parse(quantity::span))?.unwrap_or_default(),
                mean_gap: fields.unless_false("rate", |f| f.mean_gap(MOST_A_SECOND))?,
                length: fields.unless_false("for", Field::spans)?,
                effect,
            };
            let holds_up = matches!(
                incident.effect,
                Disruption::Pause { .. } | Disruption::Nodes(NodeFault::CutOff, _)
            );
            endless =
                endless.or((holds_up && incident.length.is_none()).then(|| fields.field.clone()));
            if incident.at >= self.model.end() {
                notes.push(format!("`{}` comes after the run's `duration`", fields.field.path));
            }
            incidents.push(incident);
        }
        let recurs = incidents.iter().any(|incident| incident.mean_gap.is_some());
        match endless.filter(|_| recurs && self.model.duration.is_none()) {
            Some(event) => Err(event
                .error(
                    "holds sandboxes up for ever, so the events that have a `rate` would never end",
                )
                .help("give it a `for`, or the scenario a `duration`")),
            None => Ok((incidents, skipped)),
        }
    }

    /// `None` if all that it names was dropped.
    fn effect(
        &self,
        fields: &Fields<'_>,
        notes: &mut Vec<String>,
    ) -> Result<Option<Disruption>, Error> {
        let form = fields.form(&EFFECTS)?;
        let (field, scheduler) = (fields.require(form)?, &self.model.scheduler);
        let effect = match form {
            "pause" => Disruption::Pause {
                workloads: self.workloads(&field)?,
                swap: fields.maybe("swap", Field::flag)?.unwrap_or(false),
            },
            "crash" => Disruption::Nodes(NodeFault::Crash, self.targets(&field)?),
            "drain" => Disruption::Nodes(NodeFault::Drain, self.targets(&field)?),
            "cut_off" => Disruption::Nodes(NodeFault::CutOff, self.targets(&field)?),
            "slow" => Disruption::Slow {
                millionths: part(&fields.require("speed")?)?,
                targets: self.targets(&field)?,
            },
            "fail_creates" => Disruption::FailCreates { millionths: millionths(&field)? },
            "store" if self.model.store.bandwidth.is_none() => {
                return Err(field.error("is a share of `store.bandwidth`, which has no limit"));
            }
            "store" => Disruption::Store { millionths: part(&field)? },
            "restart" => {
                if scheduler.probe_interval.or(scheduler.pull_interval).is_none() {
                    notes.push(format!(
                        "`{}` loses no view: with no probes or pulls, views are exact",
                        field.path
                    ));
                }
                let replicas = field.fields(&["replicas"])?.require("replicas")?;
                Disruption::Restart(replicas.whole(1..=scheduler.replicas.into())? as u32)
            }
            _ => Disruption::Vanish {
                workloads: self.orphanable(&field)?,
                millionths: fields.maybe("share", millionths)?.unwrap_or(WHOLE),
            },
        };
        let is_idle = match &effect {
            Disruption::Pause { workloads, .. } | Disruption::Vanish { workloads, .. } => {
                workloads.is_empty()
            }
            Disruption::Nodes(_, targets) | Disruption::Slow { targets, .. } => {
                targets.units.is_empty()
            }
            _ => false,
        };
        notes.extend(
            is_idle.then(|| format!("`{}` is left out with all that it names", fields.field.path)),
        );
        Ok((!is_idle).then_some(effect))
    }

    fn workloads(&self, field: &Field<'_>) -> Result<Vec<WorkloadId>, Error> {
        let kept = self.model.workloads.iter().map(|workload| workload.name.as_str());
        let names: Vec<_> = kept.chain(self.dropped.iter().copied()).collect();
        let found = field.list().into_iter().map(|name| name.choice("workload", &names));
        let found = found.collect::<Result<std::collections::BTreeSet<_>, _>>()?;
        Ok(found.range(..self.model.workloads.len()).map(|at| WorkloadId(*at as u32)).collect())
    }

    fn orphanable(&self, field: &Field<'_>) -> Result<Vec<WorkloadId>, Error> {
        let ids = self.workloads(field)?;
        let mut workloads = ids.iter().map(|id| self.model.workload(*id));
        match workloads.find(|it| {
            it.ttl.is_none() && it.idle_timeout.is_none() && self.model.duration.is_none()
        }) {
            Some(workload) => Err(field
                .error(format!("leaves orphans of `{}` that nothing would ever end", workload.name))
                .help(
                    "give the workload a `ttl` or an `idle_timeout`, or the scenario a `duration`",
                )),
            None => Ok(ids),
        }
    }

    fn targets(&self, field: &Field<'_>) -> Result<Targets, Error> {
        if field.entry.table().is_none() {
            let units = field.list().into_iter().filter_map(|name| self.named(&name).transpose());
            return Ok(Targets { units: units.collect::<Result<_, _>>()?, drawn: None });
        }
        let fields = field.fields(&["nodes", "racks", "of"])?;
        let form = fields.form(&[&["nodes"], &["racks"]])?;
        let (all, count) = (self.nodes.named()?, fields.require(form)?);
        let names: Vec<_> = all.iter().map(|(name, _)| *name).collect();
        let among = fields.maybe("of", |f| {
            f.list().iter().map(|name| name.choice("node group", &names)).collect()
        })?;
        let (mut units, mut has_group) = (Vec::new(), false);
        for (name, keys) in
            among.unwrap_or_else(|| Vec::from_iter(0..all.len())).into_iter().map(|at| &all[at])
        {
            let per_rack =
                keys.member("per_rack").map(|f| f.whole(1..=limits::NODES)).transpose()?;
            let Some(size) = (if form == "racks" { per_rack } else { Some(1) }) else { continue };
            has_group = true;
            for (_, nodes) in
                self.model.groups().filter(|(group, _)| group.name == *name && !group.is_rented)
            {
                units.extend(
                    nodes
                        .clone()
                        .step_by(size as usize)
                        .map(|first| first..nodes.end.min(first + size as u32)),
                );
            }
        }
        if form == "racks" && !has_group {
            return Err(count
                .error("needs a node group that has racks")
                .help("give one `per_rack`"));
        }
        if !has_group {
            return Err(count.error("has no node group to draw from"));
        }
        units.sort_by_key(|unit| unit.start);
        units.dedup();
        let drawn = match count.text() {
            Ok(text) if text.ends_with('%') => {
                (count.parse(quantity::share)? * units.len() as f64 - 1e-9).ceil() as usize
            }
            _ => count.whole(0..=limits::NODES)? as usize,
        };
        Ok(Targets { units: units.into(), drawn: Some(drawn) })
    }

    /// A node or a whole group, unless that has no nodes.
    fn named(&self, field: &Field<'_>) -> Result<Option<Range<u32>>, Error> {
        let name = field.text()?;
        let found = self.model.groups().find_map(|(group, nodes)| {
            let number = name
                .strip_prefix(&group.name)?
                .strip_prefix('-')
                .and_then(|it| it.parse::<u32>().ok());
            let one = number
                .filter(|it| *it < group.count)
                .map(|it| nodes.start + it..nodes.start + it + 1);
            Some((group, if group.name == name { nodes } else { one? }))
        });
        match found {
            Some((group, _)) if group.is_rented => Err(field
                .error("names a node of the cloud")
                .help("`cloud.spot_loss` takes those away")),
            Some((_, nodes)) => Ok(Some(nodes)),
            None if self.nodes.named()?.iter().any(|(group, _)| *group == name) => Ok(None),
            None => {
                let ends = self
                    .model
                    .groups()
                    .map(|(group, _)| format!("{0}-0 to {0}-{1}", group.name, group.count - 1));
                let ends: Vec<_> = ends.take(8).collect();
                Err(field
                    .error(format!("names the unknown node `{name}`"))
                    .help(format!("the nodes are {}", ends.join(", "))))
            }
        }
    }
}

fn millionths(field: &Field<'_>) -> Result<u32, Error> {
    Ok((field.parse(quantity::share)? * f64::from(WHOLE)).round() as u32)
}

/// What is left of a speed.
fn part(field: &Field<'_>) -> Result<u32, Error> {
    Some(millionths(field)?)
        .filter(|left| *left >= 100)
        .ok_or_else(|| field.error("must be at least 0.01%"))
}

#[cfg(test)]
mod tests {
    use crate::scenario::Layers;

    #[test]
    fn only_an_event_that_draws_racks_is_told_to_have_some() {
        let error = |targets: &str| {
            let text =
                format!("nodes.n.cores = 1\nworkloads.w.count = 1\nevents.e.crash = {targets}");
            Layers::from_text(&text).unwrap().resolve().unwrap_err().to_string()
        };
        assert!(error("{ racks = 1 }").contains("`per_rack`"));
        assert!(error("{ nodes = 1, of = [] }").contains("no node group to draw from"));
    }
}
