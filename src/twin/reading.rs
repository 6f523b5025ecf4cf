//! From a real run's journal to its results.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use sandtable_model::facts::Observer;
use sandtable_real::Steal;
use sandtable_real::journal::{self, Entry, Fault, Header, Record, Verdict};
use sandtable_real::protocol::ServiceInfo;
use sandtable_real::service::SIMULATED_WORLD;
use sandtable_workload::{WithServer, Workloads};

use super::by_host::ByHost;
use super::fragment;
use crate::error::{Error, ErrorKind, Place};
use crate::results::{Real, Recorder, Results, Tally};
use crate::scenario::Scenario;
use crate::{simulate, words};

/// The results of a journal, and what else was learned by reading it.
pub struct Reading {
    pub results: Results,
    pub verdict: Verdict,
    /// The hosts' messages about the first few failures.
    pub details: Vec<String>,
    pub steal: Steal,
}

const MAX_DETAILS: usize = 3;

pub fn open(path: &Path) -> Result<(&Path, impl BufRead), Error> {
    let file = File::open(path).map_err(|cause| Error::unreadable(path, &cause))?;
    Ok((path, BufReader::new(file)))
}

/// Makes the results from the journal's facts. `path` names the journal in errors.
pub fn read(
    scenario: &Scenario,
    journal: (&Path, impl BufRead),
    mut observer: impl Observer,
    mut each: impl FnMut(&Entry<'_>),
) -> Result<Reading, Error> {
    go_through(scenario, (journal.0, &mut { journal.1 }), false, &mut observer, &mut each)
}

/// Makes the results by feeding the journal's events to a fresh model, which must do the same again.
pub fn replay(
    scenario: &Scenario,
    journal: (&Path, impl BufRead),
    mut observer: impl Observer,
) -> Result<Reading, Error> {
    go_through(scenario, (journal.0, &mut { journal.1 }), true, &mut observer, &mut |_| {})
}

fn go_through(
    scenario: &Scenario,
    (path, mut journal): (&Path, &mut dyn BufRead),
    replays: bool,
    observer: &mut dyn Observer,
    each: &mut dyn FnMut(&Entry<'_>),
) -> Result<Reading, Error> {
    let header = journal::header(&mut journal).map_err(|fault| explain(path, fault))?;
    let model = &header.as_it_ran(&scenario.model);
    let (mut recorder, mut lag) = (Recorder::new(model, scenario.warmup), Tally::default());
    let mut details = Vec::new();
    let mut by_host = ByHost::new(header.hosts.iter().map(|host| host.name.as_str()));
    let (mut lost, mut steal) = (BTreeSet::new(), Steal::default());
    let each = |entry: Entry<'_>| {
        if let Some(Record::NodeLost(node)) = entry.facts.first() {
            lost.insert(node.index());
        }
        entry.annotations.lag.inspect(|late| lag.add(late.0));
        steal.add(entry.annotations.steal.unwrap_or_default());
        let detail = entry.annotations.detail.as_ref().filter(|_| details.len() < MAX_DETAILS);
        details.extend(
            detail.map(|detail| format!("at {}: {detail}", words::seconds(entry.now.seconds()))),
        );
        each(&entry);
    };
    let observer = (&mut recorder, (&mut by_host, observer));
    let client = || Workloads::new(model);
    let verdict = if replays && header.serves_until.is_some() {
        journal::replay((&header, journal), model, WithServer::for_replay(model), observer, each)
    } else if replays {
        journal::replay((&header, journal), model, client(), observer, each)
    } else {
        journal::read((&header, journal), model, client, observer, each)
    };
    let verdict = verdict.map_err(|fault| explain(path, fault))?;
    let cut_short = verdict.cut_short;
    let runtimes = header.hosts.iter().map(|host| host.runtime).chain([header.runtime]);
    let mut services = header.nodes.iter().flat_map(|(_, host)| &host.service);
    let is_simulated = services.any(|service| service.is_simulated);
    let world = if is_simulated { SIMULATED_WORLD.into() } else { fragment::world(runtimes) };
    let mut results = recorder.finish(model, &scenario.goals, &scenario.prices, &world);
    let nodes = scenario.model.node_names().enumerate();
    let hosts =
        by_host.finish(nodes.map(|(at, name)| (name, machine(&header, at), lost.contains(&at))));
    let host = machine(&header, 0);
    results.summary.real =
        Some(Real { lag_s: lag.spread(), stolen_share: steal.share(), cut_short, host, hosts });
    Ok(Reading { results, verdict, details, steal })
}

/// Describes the machine and the runtime that a node ran on.
fn machine(header: &Header, node: usize) -> String {
    let Some((_, facts)) = header.nodes.get(node) else { return String::new() };
    if let Some(ServiceInfo { url, templates, is_simulated }) = &facts.service {
        let kind = if *is_simulated { "simulated" } else { "E2B-compatible" };
        let templates =
            Vec::from_iter(templates.iter().map(String::as_str).collect::<BTreeSet<_>>());
        return format!(
            "the {kind} service at {url}, with the template {}",
            templates.join(" and ")
        );
    }
    let runtime = header.hosts.get(node).map_or(header.runtime, |host| host.runtime);
    let image = facts.image.iter().map(|name| format!(" with the Linux image {name}"));
    let image: String = image.collect();
    format!("{}, {}, {runtime} {}{image}", facts.cpu_model, facts.kernel, facts.runtime_version)
}

fn explain(path: &Path, fault: Fault) -> Error {
    let place = |line| Place::line(path, line);
    match fault {
        Fault::Unreadable(cause) => Error::unreadable(path, &cause),
        Fault::Limit(limit) => simulate::refusal(limit),
        Fault::Newer => Error::input(fault.to_string()).at(place(1)).help("upgrade Sandtable"),
        Fault::OtherRevision(_) => {
            Error::new(ErrorKind::Gate, fault.to_string()).at(place(1)).help(
                "only that revision can repeat its decisions; `sim journal recover` needs no model",
            )
        }
        Fault::Garbled { line, .. } => Error::input(fault.to_string()).at(place(line)),
        Fault::Diverged { line, .. } | Fault::Unasked { line } => Error::new(
            ErrorKind::Gate,
            fault.to_string(),
        )
        .at(place(line))
        .help(
            "the journal or its scenario.toml was changed, or else Sandtable 0.1.0 wrote them and decided \
             otherwise here, and only that release can read this journal",
        ),
    }
}
