//! One description of a workload, as the text of its tables and as something to run.

use std::fmt::Write;
use std::sync::Arc;

use sandtable_model::limits;
use sandtable_model::recording::Recording;
use sandtable_model::scenario::Arrivals;

use super::Keys;
use super::arrivals::{Form, Pattern};
use super::shape::Unit;
use crate::error::Error;
use crate::scenario::{Scenario, dotted, quote};

#[derive(Clone)]
pub(super) struct Draft {
    pub name: String,
    pub recording: Arc<Recording>,
    pub arrivals: Form,
    pub demands: Demands,
}

/// What a workload's sandboxes ask for.
#[derive(Clone)]
pub(super) enum Demands {
    /// Each amount is drawn from a distribution of its own.
    Drawn(Keys),
    /// Whole groups of the trace's sandboxes are taken in turn, shuffled within blocks of `shuffle`.
    Whole { draw_from: Keys, group: u64, shuffle: u64 },
    /// The trace is replayed, with its own arrivals.
    Replayed,
}

impl Draft {
    /// The workload's table and its job's. Arrivals whose load `differs` from the trace's are not
    /// labelled as measured, and nor is what rests on an assumption.
    pub fn text(&self, differs: &[&str], has_assumed_times: bool) -> String {
        let label = |key: &str| match key {
            "arrivals" | "batch" | "train" if !differs.is_empty() => {
                "assumed: the nearest fit, which is not like the trace"
            }
            "exec.cpu" | "exec.wait" | "draw_from" if self.recording.outline.lacks_cpu_work => {
                "assumed in part, as the top of this file says"
            }
            "arrivals" | "think" | "train" if has_assumed_times => {
                "assumed in part, as the top of this file says"
            }
            _ => "measured",
        };
        let remark = match differs {
            [] => String::new(),
            _ => format!("# This workload differs from the trace in: {}.\n", differs.join(", ")),
        };
        self.tables(true, &remark, label)
    }

    /// With `names_copy` false, the text leaves out the copy of the trace, which is not there yet.
    fn tables(
        &self,
        names_copy: bool,
        remark: &str,
        label: impl Fn(&str) -> &'static str,
    ) -> String {
        // Without the copy's arrivals, all would seem to come at once, which has a limit.
        let most = if names_copy { u64::MAX } else { limits::SANDBOXES };
        let mut own = vec![("count", self.recording.count().min(most).to_string())];
        let start = self.arrivals.start;
        let mut arrivals =
            Vec::from_iter((start.0 > 0).then(|| ("start", Unit::Time.write(start.0))));
        let is_of_the_copy = self.arrivals.pattern == Pattern::Recorded;
        arrivals
            .extend(self.arrivals.keys.iter().filter(|_| names_copy || !is_of_the_copy).cloned());
        let job = match self.arrivals.pattern {
            Pattern::Job { .. } => [vec![("workload", quote(&self.name))], arrivals].concat(),
            _ => {
                own.extend(arrivals);
                Vec::new()
            }
        };
        match &self.demands {
            Demands::Drawn(keys) => own.extend(keys.clone()),
            Demands::Whole { draw_from, group, shuffle } => {
                let keys = draw_from.iter().map(|(key, value)| format!("{key} = {value}, "));
                let table = format!("{{ {}shuffle = {shuffle} }}", keys.collect::<String>());
                own.extend((*group > 1).then(|| ("group", group.to_string())));
                own.extend(names_copy.then_some(("draw_from", table)));
            }
            Demands::Replayed => {}
        }
        let mut text = String::new();
        for (kind, keys, remark) in [("workloads", own, remark), ("jobs", job, "")] {
            if !keys.is_empty() {
                let _ = write!(text, "\n[{}]\n{remark}", dotted(&[kind, &self.name]));
            }
            keys.iter()
                .for_each(|(key, value)| _ = writeln!(text, "{key} = {value}  # {}", label(key)));
        }
        text
    }
}

/// Returns the scenario of these drafts, which are in order of name. It runs on the `node` that has
/// these keys, or else on one without limits.
pub(super) fn scenario(drafts: &[Draft], node: Option<&str>) -> Result<Scenario, Error> {
    let tables: String =
        drafts.iter().map(|draft| draft.tables(false, "", |_| "measured")).collect();
    let text = format!("nodes.one = {{ {} }}\n{tables}", node.unwrap_or("cores = 1"));
    let scenario = crate::presets::layers_from_text(&text)?.resolve()?;
    let mut scenario = if node.is_some() { scenario } else { scenario.without_nodes() };
    for (workload, draft) in scenario.model.workloads.iter_mut().zip(drafts) {
        workload.count = Some(draft.recording.count());
        if draft.arrivals.pattern == Pattern::Recorded {
            workload.arrivals = Arrivals::Recorded(draft.recording.clone());
        }
        match draft.demands {
            Demands::Drawn(_) => {}
            Demands::Whole { shuffle, .. } => {
                (workload.drawn_from, workload.options.shuffle) =
                    (Some(draft.recording.clone()), Some(shuffle));
            }
            Demands::Replayed => workload.arrivals = Arrivals::Trace(draft.recording.clone()),
        }
    }
    Ok(scenario)
}

#[cfg(test)]
mod tests {
    use sandtable_model::units::Span;

    use super::*;
    use crate::trace::reshape::Reshaping;

    #[test]
    fn a_trace_may_have_more_sandboxes_than_can_be_alive_at_once() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let rows: String = (0..1000).map(|at| format!("{at},1\n")).collect();
        std::fs::write(&file, format!("arrival_s,duration_s\n{rows}")).unwrap();
        let trace = crate::trace::read(file.path(), &Default::default()).unwrap();
        let copies = Reshaping { copies: Some(60_000), ..Reshaping::default() };
        let recording = copies.apply(&trace.sandboxes.whole).unwrap().into();
        let (arrivals, demands) = (Form::at_once(Span::ZERO), Demands::Replayed);
        let drafts = [Draft { name: "w".into(), recording, arrivals, demands }];
        assert_eq!(scenario(&drafts, None).unwrap().model.workloads[0].count, Some(60_000_000));
    }
}
