//! Makes one sandbox of the documents of one run: its continuations, its subagents, and the steps
//! of a multi-step trial.

use std::collections::HashSet;

use super::{Producer, Step, Trajectory, timing};
use crate::error::{Error, printable};
use crate::trace::agents::assumed::UntimedCall;
use crate::trace::agents::life::Life;

/// A document, with what its surroundings say about it.
pub struct Part<'a> {
    pub trajectory: Trajectory,
    /// Whether another document names this one as a subagent's.
    pub is_a_subagent: bool,
    /// The length of each request to the model, if the trial records them.
    pub requests: &'a [u64],
}

/// Steps that are stamped before `since` were loaded from an earlier session, and are left out.
///
/// A run whose timestamps time nothing has its calls put `in_a_row`, if the user `has_set_a_time` for
/// them or it has no timestamps and lists them. Otherwise too little is known, or a better log exists.
pub fn life(
    mut parts: Vec<Part<'_>>,
    since: Option<i128>,
    has_set_a_time: bool,
    in_a_row: impl Fn(&[UntimedCall]) -> Life,
) -> Result<Life, Error> {
    parts.sort_by_cached_key(|part| {
        let last = part.trajectory.steps.iter().filter_map(|step| step.time).max();
        (part.is_a_subagent, last.unwrap_or(i128::MAX))
    });
    let name = parts.first().map(|part| part.trajectory.name.clone()).unwrap_or_default();
    let (mut runs, mut subagents) = (Vec::<Part<'_>>::new(), Vec::new());
    let mut seen = HashSet::new();
    for mut part in parts {
        let it = &mut part.trajectory;
        // An agent that resumes its session writes the earlier steps again.
        let key = |step: &Step| Some((step.time?, step.calls.first().map(|call| call.id.clone())));
        let is_new = |step: &Step| {
            key(step).is_none_or(|key| since.is_none_or(|it| key.0 >= it) && !seen.contains(&key))
        };
        it.subagents.iter_mut().chain([&mut it.steps]).for_each(|steps| steps.retain(is_new));
        seen.extend(it.subagents.iter().flatten().chain(&it.steps).filter_map(key));
        subagents.extend(it.subagents.drain(..).map(|steps| (steps, it.producer)));
        match runs.last_mut().map(|run| &mut run.trajectory) {
            _ if part.is_a_subagent => {
                subagents.push((part.trajectory.steps, part.trajectory.producer))
            }
            Some(run) if run.continued_in.is_some() || it.is_a_continuation => {
                run.steps.append(&mut it.steps);
                run.continued_in = it.continued_in.take();
            }
            _ => runs.push(part),
        }
    }
    // The call that waits for a subagent stands for it if the subagent's own steps time nothing.
    let time = |(steps, producer): &(Vec<Step>, Producer), nested| {
        timing::life(steps, *producer, nested).ok()
    };
    let has_subagents = subagents.iter().any(|it| time(it, false).is_some());
    let own = || runs.iter().flat_map(|run| &run.trajectory.steps);
    let nested = || subagents.iter().flat_map(|(steps, _)| steps);
    let may_assume = has_set_a_time
        || own().all(|step| step.time.is_none())
            && own().flat_map(|it| &it.calls).any(|it| it.is_listed);
    let delegates = nested().any(|step| !step.calls.is_empty());
    let untimed: Vec<_> =
        own().chain(nested()).flat_map(|step| step.untimed_calls(delegates)).collect();
    let (mut lives, mut is_untimed) = (Vec::new(), false);
    for Part { trajectory: mut run, requests, .. } in runs {
        if run.steps.is_empty() && !lives.is_empty() {
            continue;
        } else if run.producer == Producer::StampsAfter {
            timing::add_model_times(&mut run.steps, requests);
        }
        match timing::life(&run.steps, run.producer, has_subagents) {
            Ok(life) => lives.push(life),
            Err(_) if may_assume => is_untimed = true,
            Err(error) => return Err(error.help("to assume its times, give --command-time")),
        }
        if let Some(path) = run.continued_in {
            return Err(Error::input(format!(
                "this trajectory continues in `{}`; give a folder that holds both",
                printable(&path, 100)
            )));
        }
    }
    if is_untimed {
        return Ok(Life { name, ..in_a_row(&untimed) });
    }
    lives.extend(subagents.iter().filter_map(|it| time(it, true)));
    let life = lives.into_iter().reduce(Life::merge);
    Ok(Life {
        name,
        ..life.ok_or_else(|| Error::input("no step of this trajectory has a timestamp"))?
    })
}
