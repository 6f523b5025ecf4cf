//! Finds the Harbor trial whose folder holds an agent's log.
//!
//! A trial is one sandbox, however many logs it has. They lie in `TRIAL/agent`, or for a multi-step
//! trial in `TRIAL/steps/NAME/agent`, and `TRIAL/result.json` describes the trial once it has ended.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sandtable_model::units::Span;

use super::{Clock, first_record, harbor};
use crate::decimal::Decimal;
use crate::trace::json::Json;
use crate::trace::operations::Reservation;
use crate::trace::source::plain_or_packed;

#[rustfmt::skip]
pub const KEYS: &[&str] = &[
    "step_name", "agent_result", "metadata", "api_request_times_msec", "source_trial", "agent",
    "load_trajectory",
];

/// Harbor gives an agent's logs these names.
const LOGS: [&str; 3] =
    ["trajectory.json", "swe-agent.trajectory.json", "openhands.trajectory.json"];
/// These folders hold what the task produced and what a simulated user said.
const OTHER_FOLDERS: [&str; 3] = ["artifacts", "verifier", "user-agent"];

#[derive(Default)]
pub struct Trial {
    pub folder: PathBuf,
    pub has_a_result: bool,
    pub reservation: Reservation,
    /// Whether the trial only graded another trial again, whose logs it copied.
    pub is_regraded: bool,
    /// The trial's start, if its agent was given an earlier session to go on from.
    pub loaded_at: Option<i128>,
    /// When its agent ran.
    pub execution: Option<(i128, i128)>,
    /// The length of each request to the model, by the folder that holds the agent's logs.
    requests: HashMap<PathBuf, Vec<u64>>,
}

/// The trials in and around the folder that is being read.
pub struct Trials<'a> {
    root: &'a Path,
    by_folder: HashMap<PathBuf, Option<Rc<Trial>>>,
}

impl<'a> Trials<'a> {
    /// The `root` must be absolute, and so must every log's path.
    pub fn new(root: &'a Path) -> Self {
        Self { root, by_folder: HashMap::new() }
    }

    /// The outermost trial that holds `log`, since a task may leave anything in its trial's folder.
    pub fn around(&mut self, log: &Path) -> Option<Rc<Trial>> {
        let folders: Vec<_> =
            log.ancestors().skip(1).take_while(|it| it.starts_with(self.root)).collect();
        folders.into_iter().rev().find_map(|folder| {
            self.by_folder
                .entry(folder.into())
                .or_insert_with(|| Trial::at(folder).map(Rc::new))
                .clone()
        })
    }
}

impl Trial {
    /// Whether `log` is the log of this trial's agent.
    pub fn is_the_agents(&self, log: &Path) -> bool {
        let within = log.strip_prefix(&self.folder).unwrap_or(log);
        let skipped = if within.starts_with("steps") { 2 } else { 0 };
        within.iter().nth(skipped).is_none_or(|name| !OTHER_FOLDERS.iter().any(|it| name == *it))
    }

    /// The length of each request to the model during the run that `log` records.
    pub fn requests(&self, log: &Path) -> &[u64] {
        log.parent().and_then(|folder| self.requests.get(folder)).map_or(&[], Vec::as_slice)
    }

    /// The trial that has `folder` as its own folder or as its agent's.
    fn at(folder: &Path) -> Option<Self> {
        if !folder.ends_with("agent") {
            return Self::read(folder);
        }
        let parent = folder.parent()?;
        let steps = parent.parent().filter(|it| it.ends_with("steps"));
        let trial = steps.and_then(Path::parent).unwrap_or(parent);
        let has_a_log = || LOGS.iter().any(|name| plain_or_packed(&folder.join(name)).is_some());
        Self::read(trial)
            .or_else(|| has_a_log().then(|| Self { folder: trial.into(), ..Self::default() }))
    }

    /// The result only adds detail to the logs, so whatever cannot be read in it is left unknown.
    fn read(folder: &Path) -> Option<Self> {
        let result = first_record(&plain_or_packed(&folder.join("result.json"))?)
            .filter(harbor::is_a_trial)?;
        let mut clock = Clock::new(None);
        let (config, steps) = (result.get("config"), result.get("step_results").items());
        let start = clock.instant(&result, "started_at").ok().flatten();
        let mut ran_before = |of: &Json| {
            let end = clock.instant(of.get("agent_execution"), "finished_at").ok().flatten();
            end.zip(start).is_some_and(|(end, start)| end < start)
        };
        let is_regraded = config.get("source_trial").has("action")
            || std::iter::once(&result).chain(steps).any(&mut ran_before);
        let is_loaded = config.get("agent").get("load_trajectory").text().is_some();
        let of_steps = steps.iter().filter_map(|step| {
            Some((folder.join("steps").join(step.get("step_name").text()?), step))
        });
        let requests = of_steps.chain([(folder.into(), &result)]);
        Some(Self {
            folder: folder.into(),
            has_a_result: true,
            reservation: harbor::reservation(&result, &clock).unwrap_or_default(),
            is_regraded,
            execution: (clock.interval(result.get("agent_execution"), "started_at", "finished_at"))
                .unwrap_or_default(),
            loaded_at: start.filter(|_| is_loaded && !is_regraded),
            requests: requests
                .filter_map(|(folder, of)| Some((folder.join("agent"), request_times(of)?)))
                .collect(),
        })
    }
}

fn request_times(result: &Json) -> Option<Vec<u64>> {
    let times = result.get("agent_result").get("metadata").get("api_request_times_msec");
    let nanoseconds =
        |time: &Json| Decimal::parse(time.text()?)?.times(Span::SECOND.0 / 1_000)?.try_into().ok();
    times.items().iter().map(nanoseconds).collect()
}
