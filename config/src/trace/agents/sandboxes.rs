//! Decides which logs belong to one sandbox, and makes a life of each such group.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use indexmap::IndexMap;
use petgraph::unionfind::UnionFind;

use super::atif::{self, Part, Trajectory, before_continuation};
use super::trial::{Trial, Trials};
use super::{Assumed, Life, openhands, swe_agent};
use crate::trace::table::Fault;
use crate::trace::{Source, unpacked};

/// One record of a file, or one conversation.
pub struct Log {
    pub source: Source,
    pub line: u64,
    pub content: Content,
}

pub enum Content {
    Harbor(Life),
    OpenHands(Life),
    SweAgent(Vec<swe_agent::Attempt>),
    Atif(Trajectory),
}

impl Content {
    /// Whether it may belong with another record of the same file.
    pub fn has_links(&self) -> bool {
        matches!(self, Self::Atif(it) if it.is_a_continuation || it.continued_in.is_some() || !it.subagent_files.is_empty())
    }
}

/// A sandbox or the reason why there is none, with the file and line of its main log.
pub type Outcome = (Result<Life, Fault>, Source, u64);

/// Logs that have a link in common belong to one sandbox.
#[derive(PartialEq, Eq, Hash)]
enum Link {
    Trial(PathBuf),
    /// A file that holds a single log, or the folder of a conversation's events.
    Path(PathBuf),
    /// A session of ATIF, in a folder.
    Session(PathBuf, String),
}

/// A log, with its absolute path and its trial.
struct Located {
    log: Log,
    path: PathBuf,
    trial: Option<Rc<Trial>>,
}

/// Gives the sandboxes in the order of their first logs. `root` is the folder that is being read.
/// Without one, nothing but the logs themselves is consulted, so a copy of a file reads as it does.
pub fn assemble(logs: Vec<Log>, root: Option<&Path>, assumed: &Assumed) -> Vec<Outcome> {
    let absolute = root.map(|root| root.canonicalize().unwrap_or_else(|_| root.into()));
    let mut trials = absolute.as_deref().map(Trials::new);
    let mut located = Vec::new();
    for log in logs {
        let within = root.and_then(|root| log.source.path.strip_prefix(root).ok());
        let path = match absolute.as_ref().zip(within) {
            Some((root, within)) => root.join(within),
            None => log.source.path.clone(),
        };
        let is_a_result = matches!(log.content, Content::Harbor(_));
        let trial = trials.as_mut().filter(|_| !is_a_result).and_then(|it| it.around(&path));
        if trial.as_ref().is_none_or(|trial| trial.is_the_agents(&path)) {
            located.push(Located { log, path, trial });
        }
    }
    let mut sandboxes: Vec<_> =
        groups(located).into_values().filter_map(|it| sandbox(it, assumed)).collect();
    // A regraded trial has a copy of its source's logs, which counts only where the source is absent.
    let identity = |life: &Life| (life.start, life.end, life.calls.len());
    let originals = sandboxes.iter().filter(|(_, is_regraded)| !is_regraded);
    let mut seen: HashSet<_> =
        originals.filter_map(|((life, ..), _)| life.as_ref().ok()).map(identity).collect();
    sandboxes.retain(|((life, ..), is_regraded)| {
        !is_regraded || life.as_ref().map_or(true, |life| seen.insert(identity(life)))
    });
    sandboxes.into_iter().map(|(outcome, _)| outcome).collect()
}

/// The connected groups of logs, in the order of their first logs.
fn groups(logs: Vec<Located>) -> IndexMap<usize, Vec<Located>> {
    let mut logs_in = HashMap::<PathBuf, usize>::new();
    logs.iter().for_each(|it| *logs_in.entry(unpacked(&it.path)).or_default() += 1);
    let (mut sets, mut first_with) = (UnionFind::new(logs.len()), HashMap::new());
    for (index, log) in logs.iter().enumerate() {
        for link in log.links(&logs_in) {
            sets.union(index, *first_with.entry(link).or_insert(index));
        }
    }
    let mut groups = IndexMap::<_, Vec<_>>::new();
    for (set, log) in sets.into_labeling().into_iter().zip(logs) {
        groups.entry(set).or_default().push(log);
    }
    groups
}

/// The sandbox of a group of logs, and whether its trial is a regrade. Harbor keeps an agent's own
/// log beside its conversion to ATIF, and the agent's own log is the one that times the calls.
fn sandbox(mut group: Vec<Located>, assumed: &Assumed) -> Option<(Outcome, bool)> {
    let subagent_files: HashSet<_> = group.iter().flat_map(Located::subagent_files).collect();
    let is_a_subagent = |it: &Located| {
        subagent_files.contains(&unpacked(&it.path)) || openhands::parent_of(&it.path).is_some()
    };
    group.sort_by_cached_key(|it| {
        (matches!(it.log.content, Content::Atif(_)), is_a_subagent(it), it.path.as_os_str().len())
    });
    let main = group.first()?;
    let (source, line, trial) = (main.log.source.clone(), main.log.line, main.trial.clone());
    let (mut conversations, mut attempts, mut parts) = (Vec::new(), Vec::new(), Vec::new());
    for it in group {
        let is_a_subagent = is_a_subagent(&it);
        match it.log.content {
            Content::Harbor(life) => return Some(((Ok(life), source, line), false)),
            Content::OpenHands(life) => conversations.push((life, is_a_subagent)),
            Content::SweAgent(document) => attempts.push(document),
            Content::Atif(mut trajectory) => {
                trajectory.is_a_continuation |= continued_file(&it.path).is_some();
                let requests = trial.as_ref().map_or(&[][..], |trial| trial.requests(&it.path));
                parts.push(Part { trajectory, is_a_subagent, requests });
            }
        }
    }
    let execution = trial.as_ref().and_then(|trial| trial.execution);
    let in_a_row = |calls: &[_]| {
        let life = assumed.life(calls, execution.map(|(start, end)| end - start));
        execution.into_iter().fold(life, |life, (start, _)| life.beginning_at(start))
    };
    let mut life = if !conversations.is_empty() {
        openhands::join(conversations).ok_or(Fault::Unusable)
    } else if !attempts.is_empty() {
        let calls = swe_agent::calls(attempts);
        if calls.is_empty() { Err(Fault::Unusable) } else { Ok(in_a_row(&calls)) }
    } else {
        let since = trial.as_ref().and_then(|trial| trial.loaded_at);
        atif::life(parts, since, assumed.command_time.is_some(), in_a_row).map_err(Fault::Row)
    };
    if let (Ok(life), Some(trial)) = (&mut life, &trial) {
        life.reservation = trial.reservation;
    }
    Some(((life, source, line), trial.is_some_and(|trial| trial.is_regraded)))
}

impl Located {
    /// `logs_in` says how many logs each file holds.
    fn links(&self, logs_in: &HashMap<PathBuf, usize>) -> Vec<Link> {
        let own = unpacked(&self.path);
        let (mut paths, mut session) = (vec![own.clone()], None);
        match &self.log.content {
            Content::Harbor(_) => {}
            Content::OpenHands(_) => paths.extend(openhands::parent_of(&own)),
            Content::SweAgent(_) => paths.extend(retried_file(&own)),
            Content::Atif(it) => {
                let next = it.continued_in.as_ref().map(|path| self.folder().join(path));
                let first = continued_file(&own);
                // Documents that were renamed, or put into one file, have only their session in common.
                let is_unlinked = next.as_ref().is_some_and(|next| !logs_in.contains_key(next))
                    || it.is_a_continuation && first.is_none();
                session =
                    is_unlinked.then(|| Link::Session(self.folder().into(), it.session.clone()));
                paths.extend(next.into_iter().chain(first).chain(self.subagent_files()));
            }
        }
        paths.retain(|path| logs_in.get(path) == Some(&1));
        // Without a result, `agent` may be any folder, so only Harbor's name for a trajectory counts.
        let is_harbors =
            own.ends_with("trajectory.json") || !matches!(self.log.content, Content::Atif(_));
        let trial = self.trial.as_ref().filter(|trial| trial.has_a_result || is_harbors);
        let trial = trial.map(|trial| Link::Trial(trial.folder.clone()));
        paths.into_iter().map(Link::Path).chain(session).chain(trial).collect()
    }

    fn subagent_files(&self) -> Vec<PathBuf> {
        let Content::Atif(trajectory) = &self.log.content else { return Vec::new() };
        trajectory.subagent_files.iter().map(|path| self.folder().join(path)).collect()
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

/// Gives `trajectory.json` for `trajectory.cont-2.json`.
fn continued_file(path: &Path) -> Option<PathBuf> {
    let path = unpacked(path);
    let base = before_continuation(path.file_stem()?.to_str()?, ".cont-")?;
    Some(path.with_file_name(format!("{base}.json")))
}

/// Gives `task.traj` for `attempt_1/task.traj`.
fn retried_file(path: &Path) -> Option<PathBuf> {
    let folder = path.parent()?;
    folder.file_name()?.to_str()?.strip_prefix("attempt_")?.parse::<u32>().ok()?;
    Some(folder.with_file_name(path.file_name()?))
}
