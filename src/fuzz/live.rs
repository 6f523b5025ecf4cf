//! Whatever a live program does to whatever cluster, its trace replays to the very same summary.
//!
//! The server is driven in virtual time, with no HTTP.

use std::fs::File;
use std::path::Path;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use sandtable_e2b::process::{ProcessConfig, ProcessSelector, Signal, StartRequest};
use sandtable_e2b::sandboxes::{AutoResume, NewSandbox, Sandbox};
use sandtable_model::random::{Random, Stream};
use sandtable_model::units::Span;
use sandtable_serve::Project;
use sandtable_serve::cluster::{Cluster, Credentials, Options};
use sandtable_serve::responder::{Promise, Responder, promise};

use super::{Verdict, recorded, typos};
use crate::error::{Error, ErrorKind};
use crate::folder;
use crate::scenario::Layers;
use crate::simulate::Simulate;

const CALLS: usize = 150;
const RULE: &str =
    "serve.rules = { pattern = 'heavy', cpu = { exp = '2s' }, wait = '1s', threads = 2 }";
const LINES: [&str; 6] =
    ["ls", "heavy", "sleep 0", "sleep 2.5", "sleep infinity", "echo 'a;b' && sleep 1m; sleep .5"];

/// A program that makes random calls, whether or not its earlier ones have been answered.
struct Harness {
    random: Random,
    projects: usize,
    templates: Vec<String>,
    creating: Vec<(Project, Promise<Sandbox>)>,
    forking: Vec<(Project, Promise<Vec<Promise<Sandbox>>>)>,
    sandboxes: Vec<(Project, Sandbox)>,
}

impl Harness {
    fn below(&mut self, count: usize) -> usize {
        self.random.draw().below(count)
    }

    fn take_answers(&mut self) {
        self.forking.retain_mut(|(project, promise)| {
            let children = answered(promise);
            let is_open = children.is_none();
            self.creating.extend(children.into_iter().flatten().flatten().map(|it| (*project, it)));
            is_open
        });
        self.creating.retain_mut(|(project, promise)| {
            answered(promise).map(|it| self.sandboxes.extend(it.map(|it| (*project, it)))).is_none()
        });
    }

    fn create(&mut self, cluster: &mut Cluster, project: Project, template_id: String) {
        let new = NewSandbox {
            template_id,
            timeout: Some([0, 3, 20, 500][self.below(4)]),
            auto_pause: Some(self.below(3) == 0),
            auto_resume: Some(AutoResume { enabled: self.below(2) == 0 }),
            cpu_count: (self.below(9) == 0).then_some(2),
            ..NewSandbox::default()
        };
        let (responder, promise) = promise();
        cluster.create(project, new, None, responder);
        self.creating.push((project, promise));
    }

    fn call(&mut self, cluster: &mut Cluster) {
        self.take_answers();
        let (kind, seconds, snapshot) =
            (self.below(22), self.below(30) as u32, format!("s{}", self.below(3)));
        if kind < 3 || self.sandboxes.is_empty() {
            let (project, template) = (self.below(self.projects), self.below(self.templates.len()));
            return self.create(cluster, Project(project), self.templates[template].clone());
        }
        let recent = self.sandboxes.len() - 1 - self.below(self.sandboxes.len().min(4));
        let (project, Sandbox { sandbox_id: id, envd_access_token, .. }) =
            &self.sandboxes[recent].clone();
        let (project, credentials) =
            (*project, Credentials::new(id, envd_access_token.as_deref().unwrap_or_default()));
        match kind {
            3..10 => {
                let line = LINES[self.below(LINES.len())];
                let damaged = (kind == 3).then(|| typos::damage(line, &mut self.random));
                let line = damaged.as_deref().unwrap_or(line);
                let request =
                    StartRequest { process: ProcessConfig::shell(line), ..Default::default() };
                let timeout =
                    (self.below(3) == 0).then_some(Span(u64::from(seconds) * 100_000_000));
                cluster.start(credentials, request, timeout, unheard());
            }
            10 => cluster.signal(
                credentials,
                ProcessSelector::Pid(1000 + seconds % 3),
                Signal::Kill,
                unheard(),
            ),
            11 => cluster.set_timeout(project, id, seconds, seconds % 2 == 0, unheard()),
            12 => cluster.pause(project, id, unheard()),
            13 => cluster.connect(project, id, seconds, unheard()),
            14 => cluster.snapshot(project, id, Some(snapshot), unheard()),
            15 => self.create(cluster, project, snapshot),
            16 => _ = cluster.delete_snapshot(project, &snapshot),
            17 => {
                let (responder, promise) = promise();
                cluster.fork(project, id, 1 + seconds % 3, seconds, responder);
                self.forking.push((project, promise));
            }
            18 => _ = cluster.kill(project, id),
            19 | 20 => cluster.with_disk(credentials, unheard(), |_, _, _| Ok(())),
            _ => drop(self.creating.pop()),
        }
    }
}

fn unheard<T>() -> Responder<T> {
    promise().0
}

/// Returns `None` while a call is open, and then its answer unless it was refused.
fn answered<T>(promise: &mut Promise<T>) -> Option<Option<T>> {
    match pin!(promise.answer()).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(answer) => Some(answer.ok()),
        Poll::Pending => None,
    }
}

/// Serves random calls on the cluster of `layers`, and replays their trace from the folder `out`.
pub fn judge(layers: Layers, out: &Path) -> Result<Verdict, Error> {
    let scenario = layers.with_text(RULE)?.serving()?.resolve()?;
    let (seed, unwritable) = (scenario.model.seed, |cause| Error::unwritable(out, &cause));
    let mut harness = Harness {
        random: Random::new(Stream::named(seed, &["harness"])),
        projects: scenario.model.projects.len().max(1),
        templates: scenario.serving.templates.values().cloned().collect(),
        creating: Vec::new(),
        forking: Vec::new(),
        sandboxes: Vec::new(),
    };
    let trace = Box::new(File::create(out.join(folder::TRACE)).map_err(unwritable)?);
    let options = Options { speed: 1.0, trace, records_commands: harness.below(2) == 0 };
    let mut cluster = Cluster::new(&scenario, options).map_err(crate::simulate::refusal)?;
    let mut time = cluster.now() + scenario.warmup;
    for _ in 0..CALLS {
        // Round gaps make ties likely, if any are possible.
        time += Span([0, 1, 1_000_000, 500_000_000, 2_000_000_000][harness.below(5)]);
        while !cluster.skip_to(time) {}
        cluster.serve(|cluster| harness.call(cluster));
        cluster.do_chores();
    }
    let served = cluster.finish(&scenario);
    let text = scenario.as_served(served.end, &served.first_arrivals).text;
    std::fs::write(out.join(folder::SCENARIO), text).map_err(unwritable)?;
    let results = served.results.ok().flatten();
    let results = results.ok_or(Error::new(ErrorKind::Internal, "the server has no results"))?;
    let layers = crate::presets::layers_from_file(out.join(folder::SCENARIO))?;
    Ok(recorded::compare(
        [results.summary, layers.resolve()?.simulate_checked()?].map(|it| it.to_json()),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calls_reach_every_operation_and_its_rare_outcomes() {
        let kinds = "cancel create delete exec pause resume snapshot stop timeout touch".split(' ');
        let rare = [
            "create abandoned",
            "create quota",
            "exec abandoned",
            "exec command_timeout",
            "stop ttl",
            "stop node_lost",
            "stop unfinished",
        ];
        let mut unseen: Vec<_> =
            kinds.map(|kind| format!("{kind} ok")).chain(rare.map(String::from)).collect();
        for seed in 0..300 {
            let layers = crate::presets::layers_from_text(&crate::fuzz::scenario(seed).to_string());
            let Some(layers) = layers.ok().filter(|it| it.clone().resolve().is_ok()) else {
                continue;
            };
            let out = tempfile::tempdir().unwrap();
            assert_eq!(judge(layers, out.path()).unwrap(), Verdict::Sound, "seed {seed}");
            let trace = csv::Reader::from_path(out.path().join(folder::TRACE));
            for row in trace.unwrap().deserialize::<std::collections::HashMap<String, String>>() {
                let row = row.unwrap();
                unseen.retain(|it| *it != format!("{} {}", row["op"], row["outcome"]));
            }
            if unseen.is_empty() {
                return;
            }
        }
        panic!("no call led to {unseen:?}");
    }
}
