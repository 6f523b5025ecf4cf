//! Names the bottleneck: what explains a missed goal, or else where the time to ready went.

use sandtable_model::scenario::Scenario;

use super::outcomes;
use super::room::{self, stranded};
use crate::report::chart::{Bar, Bars, Colour, Measure};
use crate::results::{Cause, Parts, Results};
use crate::study::Diagnosis;
use crate::{answer, words};

pub struct Bottleneck {
    pub headline: String,
    /// Each finding is a paragraph.
    pub findings: Vec<String>,
    pub bars: Option<Bars>,
}

/// The sandboxes that became ready, or the slowest of them.
struct Cohort {
    parts: Parts,
}

const SLOWEST: f64 = 0.01;
/// A share of the time to ready that is not worth naming as a cause.
const NEGLIGIBLE: f64 = 0.02;

impl Bottleneck {
    pub fn new(model: &Scenario, results: &Results) -> Self {
        let cohorts = Cohort::new(results, 1.0).zip(Cohort::new(results, SLOWEST));
        let mut bottleneck = match &cohorts {
            Some((all, slowest)) if all.parts.total() > 0.0 => {
                Self::of_delay(all, slowest, model, results)
            }
            _ => {
                let headline = match results.summary.all.sandboxes.requested {
                    0 => "No sandbox arrived, so there is nothing to judge.",
                    _ if cohorts.is_none() => "No sandbox became ready.",
                    _ => "Each sandbox that became ready did so at once.",
                };
                Self { headline: headline.into(), findings: Vec::new(), bars: None }
            }
        };
        // If many were still starting, the few that got through say little.
        let [_, awaiting, creating] = results.cut_off;
        if (awaiting + creating) as f64
            > NEGLIGIBLE * results.summary.all.time_to_ready_s.count as f64
        {
            let [awaiting, creating] = [awaiting, creating].map(words::count);
            bottleneck.headline = format!(
                "Starts were still under way as the run ended: {awaiting} waited for a start slot and \
                 {creating} were being created. The time to ready leaves those out."
            );
            bottleneck.findings.truncate(1);
        }
        // Sandboxes that never found a node have no time to ready, and matter more than any delay.
        if let Some(stranded) = stranded(results) {
            let is_told = cohorts.is_some_and(|(all, slowest)| {
                all.parts.total() > 0.0 && [all.cause(), slowest.cause()].contains(&Cause::Queue)
            });
            if is_told {
                bottleneck.headline += &format!(" {stranded}.");
            } else {
                let wanted = room::wanted(model, results);
                bottleneck.headline = format!("The bottleneck was finding {wanted}. {stranded}.");
                let finding = "Sandboxes that never found a node have no time to ready.";
                bottleneck.findings.push(format!("{finding} {}", room::explain(model, results)));
            }
        }
        bottleneck.headline += &outcomes::warnings(results);
        // A wait that does not explain the missed goal is no reason for advice.
        if let Some(diagnosis) = Diagnosis::carried_by(&results.summary) {
            bottleneck.headline = diagnosis.cause;
            bottleneck.findings.truncate(usize::from(bottleneck.bars.is_some()));
        }
        bottleneck
    }

    fn of_delay(all: &Cohort, slowest: &Cohort, model: &Scenario, results: &Results) -> Self {
        let (usual, worst) = (all.cause(), slowest.cause());
        let name = |cause| name(cause, model, results);
        let headline = match (usual, worst) {
            _ if all.is_own_cost() && slowest.is_own_cost() => {
                "No shortage held up starts: the time to ready is about the create’s own cost."
                    .into()
            }
            (Cause::OwnCost | Cause::Create, Cause::OwnCost | Cause::Create) => {
                format!("The largest part of the time to ready was {}.", name(usual))
            }
            _ if usual == worst => format!("The bottleneck was {}.", name(usual)),
            _ => format!(
                "The largest part of the time to ready was {} on average, and {} for the slowest 1%.",
                name(usual),
                name(worst)
            ),
        };
        let went = |cohort: &Cohort, share| {
            let parts = answer::time_to_ready_parts(results, share).unwrap_or_default();
            format!("{}: {parts}", words::seconds(cohort.parts.total()))
        };
        let mut findings = vec![
            format!(
                "On average a sandbox was ready after {}. The slowest 1% averaged {}.",
                went(all, 1.0),
                went(slowest, SLOWEST)
            ),
            all.explain(model, results),
        ];
        if worst != usual {
            findings.push(format!("Now the slowest 1%. {}", slowest.explain(model, results)));
        }
        let bars = vec![all.bar("On average"), slowest.bar("The slowest 1%")];
        Self { headline, findings, bars: Some(Bars { measure: Measure::Seconds, bars }) }
    }
}

impl Cohort {
    fn new(results: &Results, share: f64) -> Option<Self> {
        results.readiness.slowest(share).map(|parts| Self { parts })
    }

    fn is_own_cost(&self) -> bool {
        self.parts.causes()[Cause::OwnCost as usize].1 >= (1.0 - NEGLIGIBLE) * self.parts.total()
    }

    fn cause(&self) -> Cause {
        Cause::largest(&self.parts.causes())
    }

    fn explain(&self, model: &Scenario, results: &Results) -> String {
        let contended = |cause: Cause, spent: f64| {
            (words::seconds(spent), words::seconds(spent - self.parts.causes()[cause as usize].1))
        };
        match self.cause() {
            Cause::Queue => room::explain(model, results),
            Cause::StartSlots if model.cloud_of_nodes().is_some() => {
                "Sandboxes had a node, but waited for it to start up in the cloud, or for one of its start \
                 slots. That points to a lower cloud.above, a longer cloud.idle_timeout, or more slots."
                    .into()
            }
            Cause::StartSlots => {
                // A slot is held for the whole create, so what slows creates also fills the slots.
                let cure = match Cause::largest(&self.parts.causes()[Cause::Swap as usize..]) {
                    Cause::Swap => {
                        "The creates that held the slots were mostly waiting for their node to page \
                         out, so more slots would not help. That points to more memory."
                    }
                    Cause::Image => {
                        "The creates that held the slots were mostly waiting for their images, so \
                         more slots would help only if the store, the network and the disks have \
                         room."
                    }
                    Cause::Lock => {
                        "The creates that held the slots were mostly waiting for the node’s lock, \
                         so more slots would only move the wait there. That points to a shorter \
                         lock, or more nodes."
                    }
                    Cause::Cores => {
                        "The creates that held the slots were mostly waiting for a core, so more \
                         slots would help little. That points to more cores, or a cheaper create."
                    }
                    _ => "That points to more start slots, more nodes, or a quicker create.",
                };
                format!(
                    "Sandboxes had a node, but its start slots were taken{}. {cure}",
                    slots(model)
                )
            }
            Cause::Swap => format!(
                "A create waited {} for its node to write other sandboxes’ pages to the swap. That \
                 points to more memory, less overcommit of it, or a faster disk.",
                words::seconds(self.parts.swap.unwrap_or(0.0))
            ),
            Cause::Image => format!(
                "A create waited {} for its layers to be fetched or unpacked. That points to loading \
                 on demand, to placing sandboxes where their layers are, or to a faster store, \
                 network or disk.",
                words::seconds(self.parts.image)
            ),
            Cause::Cores => {
                let (spent, own) = contended(Cause::Cores, self.parts.cpu);
                format!(
                    "A create spent {spent} on CPU work that takes {own} alone, because its node \
                     had more to run than cores. That points to more cores, or less work on each node."
                )
            }
            Cause::Lock => {
                let (spent, own) = contended(Cause::Lock, self.parts.lock);
                format!(
                    "A create spent {spent} at its node’s lock and held it for {own}: the rest \
                     was waiting for its turn. That points to a shorter lock, or to spreading \
                     creates over more nodes."
                )
            }
            Cause::OwnCost => {
                let waits = &self.parts.causes()[..Cause::OwnCost as usize];
                let share =
                    waits.iter().map(|(_, seconds)| seconds).sum::<f64>() / self.parts.total();
                let rest = (share >= NEGLIGIBLE).then(|| {
                    let (percent, name) = (share * 100.0, name(Cause::largest(waits), model, results));
                    format!(
                        " About {percent:.0}% was lost to other sandboxes, above all by {name}."
                    )
                });
                format!(
                    "The largest part is what a create costs even on an idle node: only a quicker \
                     create would shorten that.{}",
                    rest.unwrap_or_default()
                )
            }
            Cause::Create => "The largest part was spent in the create. A real host does not say how much \
                              of that is the create’s own cost, and how much is waiting for others: \
                              there, CPU is the time that it ran, and all the rest counts as wait."
                .into(),
        }
    }

    fn bar(&self, name: &str) -> Bar {
        let colours = [
            Colour::RED,
            Colour::ORANGE,
            Colour::SKY,
            Colour::GREEN,
            Colour::BLUE,
            Colour::PINK,
            Colour::GREY,
        ];
        let parts = self.parts.named().into_iter().zip(colours);
        let parts = parts.filter(|((name, _), _)| *name != "swap" || self.parts.swap.is_some());
        let parts = parts.map(|((name, seconds), colour)| (name, colour, seconds)).collect();
        Bar { name: name.into(), parts }
    }
}

fn name(cause: Cause, model: &Scenario, results: &Results) -> String {
    match cause {
        Cause::Queue => format!("waiting for {}", room::wanted(model, results)),
        Cause::StartSlots if model.cloud_of_nodes().is_some() => {
            "waiting for a start slot or the cloud’s start-up".into()
        }
        _ => cause.name().into(),
    }
}

/// Writes the setting `start_slots` in brackets.
fn slots(model: &Scenario) -> String {
    let slots = || model.nodes.iter().filter_map(|group| group.start_slots);
    match slots().min().zip(slots().max()) {
        Some((least, most)) if least == most => format!(" (start_slots = {most})"),
        Some((least, most)) => format!(" (start_slots = {least} to {most})"),
        None => String::new(),
    }
}
