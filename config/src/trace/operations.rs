//! Creates, commands and stops in any order, which are brought together sandbox by sandbox.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};

use sandtable_model::recording::{ControlKind, Step};
use sandtable_model::units::{Bytes, Cores, Span, Time};
use serde::{Deserialize, Serialize};

use super::budget::MemoryWatch;
use super::collector::Collector;
use super::import::TraceWriter;
use super::ordering::Sandbox;
use super::requests::{Request, Timed};
use super::source::Source;
use super::spill::{Sorter, decode, key_of};
use super::steps;
use super::table::Fault;
use crate::error::{Error, Place, printable};

pub(super) type Reservation = (Option<Cores>, Option<Bytes>);

/// The memory that is left is measured each time that one sandbox gains so many operations.
const WATCHED: usize = 1 << 13;

/// One operation as a format reads it, with times on the file's clock.
pub(super) struct Entry<'a> {
    pub workload: &'a str,
    pub sandbox: &'a str,
    pub line: u64,
    /// The operation's start and end. Only one that never ran may lack them.
    pub times: Option<(i128, i128)>,
    pub ran: bool,
    pub reservation: Reservation,
    /// A command's text, which may be empty.
    pub command: &'a str,
    pub kind: Kind,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Kind {
    Create {
        lifetime: Option<Span>,
        repeats: bool,
    },
    /// A command. Unless `has_think`, its idle time is the gap before it. Unless `is_costed`, its
    /// `wait` is the observed time, which includes any CPU work.
    Exec {
        step: Step,
        has_think: bool,
        is_costed: bool,
    },
    /// A reply of the model, for which the sandbox waits.
    Turn {
        tokens: u32,
    },
    Stop {
        think: Option<Span>,
    },
    /// A request of a live program, and whether it was answered as that wished.
    Served {
        request: Request,
        is_ok: bool,
    },
    /// A rollout that `--where` did not pick, and whose calls go with it.
    Unpicked,
}

/// The operations of all files, under a hash of their sandbox.
pub(super) struct Operations {
    sorter: Sorter,
    count: u64,
    /// Each file, and the number of its first operation.
    files: Vec<(u64, Source)>,
    /// Whether two tables are joined, so that a name alone tells the sandbox.
    is_joined: bool,
    pub has_commands: bool,
    pub has_step_columns: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Operation {
    /// How many operations were read before this one.
    number: u64,
    line: u64,
    pub times: Option<(Time, Time)>,
    pub reservation: Reservation,
    pub ran: bool,
    pub kind: Kind,
}

/// The operations of one sandbox.
#[derive(Default)]
pub(super) struct Group {
    pub workload: String,
    pub name: String,
    pub operations: Vec<Operation>,
    /// The shell commands, in which each step's `command` counts from 1.
    pub texts: Vec<String>,
}

/// What only all sandboxes together show.
#[derive(Default)]
struct Totals {
    uncreated: u64,
    uncosted: u64,
    /// The snapshots that are taken, and the first create from each, by workload and number.
    taken: HashSet<(String, u32)>,
    restored: BTreeMap<(String, u32), Operation>,
}

impl<'a> Entry<'a> {
    /// Returns an operation that ran, with no workload, reservation or text.
    pub fn new(sandbox: &'a str, line: u64, times: (i128, i128), kind: Kind) -> Self {
        let (times, reservation) = (Some(times), (None, None));
        Self { workload: "", sandbox, line, times, ran: true, reservation, command: "", kind }
    }
}

impl Default for Operations {
    fn default() -> Self {
        Self::new(false)
    }
}

impl Operations {
    pub fn new(is_joined: bool) -> Self {
        fn by_sandbox(mut a: &[u8], mut b: &[u8]) -> Ordering {
            decode::<(&[u8], &[u8])>(&mut a).cmp(&decode(&mut b))
        }
        let (sorter, files) = (Sorter::new(by_sandbox), Vec::new());
        Self { sorter, count: 0, files, is_joined, has_commands: false, has_step_columns: false }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn begin_file(&mut self, source: &Source) {
        if self.files.last().is_none_or(|(_, last)| last != source) {
            self.files.push((self.count, source.clone()));
        }
    }

    pub fn add(&mut self, entry: &Entry<'_>, times: Option<(Time, Time)>) -> Result<(), Error> {
        let Entry { workload, sandbox, line, ran, reservation, command, kind, .. } = *entry;
        let operation = Operation { number: self.count, line, times, reservation, ran, kind };
        self.count += 1;
        self.has_commands |= !command.is_empty();
        self.has_step_columns |= matches!(kind, Kind::Turn { .. })
            || matches!(kind, Kind::Exec { step, .. } if step.needs_step_columns());
        let is_unnamed = self.is_joined || workload == super::DEFAULT_WORKLOAD;
        let key = (if is_unnamed { "" } else { workload }, sandbox);
        self.sorter.push(key_of(key), &(key, workload, command, operation))
    }

    /// Hands `collector` the sandboxes, each with its rows if there is a `writer`.
    pub fn assemble(
        mut self,
        collector: &mut Collector,
        mut writer: Option<&mut TraceWriter<'_>>,
    ) -> Result<(), Error> {
        if let Some(writer) = writer.as_mut().filter(|_| !self.is_empty()) {
            writer.prepare(&self, collector);
        }
        let mut sorted = std::mem::take(&mut self.sorter).finish()?;
        let (mut group, mut scope) = (Group::default(), String::new());
        let (mut totals, mut watch) = (Totals::default(), MemoryWatch::default());
        loop {
            let next =
                sorted.next()?.map(|(_, mut bytes)| decode::<((&str, &str), _, _, _)>(&mut bytes));
            if !group.operations.is_empty() && next.is_none_or(|it| it.0 != (&scope, &group.name)) {
                self.close(&mut group, &mut totals, collector, writer.as_deref_mut())?;
                group.operations.clear();
                group.texts.clear();
            }
            let Some((key, workload, command, operation)) = next else { break };
            if group.operations.is_empty() {
                key.0.clone_into(&mut scope);
                key.1.clone_into(&mut group.name);
                str::clone_into(workload, &mut group.workload);
            }
            group.add(operation, command);
            if group.operations.len().is_multiple_of(WATCHED) {
                watch.check().map_err(|error| error.at(self.place(&operation)))?;
            }
        }
        totals.conclude(collector, |operation| self.place(operation))
    }

    /// Hands on the sandbox of a group, unless it is not wanted.
    fn close(
        &self,
        group: &mut Group,
        totals: &mut Totals,
        collector: &mut Collector,
        writer: Option<&mut TraceWriter<'_>>,
    ) -> Result<(), Error> {
        let (first, name) = (group.operations[0], || printable(&group.name, 100));
        let is_unpicked = |it: &Operation| matches!(it.kind, Kind::Unpicked);
        if self.is_joined && !group.operations.iter().any(Operation::is_create) {
            if group.operations.iter().any(is_unpicked) {
                return Ok(());
            }
            let orphan = |_| {
                let error =
                    Error::input(format!("no rollout has the id `{}` of this call", name()));
                let help = "if it is in other columns, name them with --columns sandbox=HEADER and --join-columns sandbox=HEADER";
                collector.skip_or_fail(Fault::Row(error.at(self.place(&first)).help(help)))
            };
            return group.operations.iter().try_for_each(orphan);
        }
        group.operations.retain(|it| !is_unpicked(it));
        group.operations.sort_unstable_by_key(Operation::order);
        self.drop_contradictions(group, collector)?;
        let times = || group.operations.iter().filter_map(|it| it.times);
        let Some(((arrival, _), end)) = times().next().zip(times().map(|it| it.1).max()) else {
            let message = format!("no row of sandbox `{}` says when it arrived", group.name);
            return Err(Error::input(message).at(self.place(&first)));
        };
        if !collector.admits(arrival, end) {
            return Ok(());
        }
        totals.add(group);
        steps::take_work_from_waits(&mut group.operations);
        steps::observe(&group.operations, &mut collector.observed)?;
        let (recorded, steps) = steps::asked_for(&group.operations, arrival);
        let rows = writer.map(|writer| writer.rows(group, &recorded)).unwrap_or_default();
        let Group { workload, name, texts, .. } = &*group;
        let texts = texts.iter().map(String::as_str).collect();
        let sandbox = Sandbox { workload, name, recorded, steps, texts, rows: &rows };
        collector.add(arrival, &sandbox).map_err(|error| error.at(self.place(&first)))
    }

    /// Leaves those of one sandbox's operations that contradict no other, with the stop last.
    fn drop_contradictions(
        &self,
        group: &mut Group,
        collector: &mut Collector,
    ) -> Result<(), Error> {
        let all = &group.operations;
        let (mut sound, mut stop) = (Vec::<Operation>::with_capacity(all.len()), None);
        // The create and the stop go first, since each command is judged against them.
        let is_an_end = |it: &&Operation| it.is_create() || it.is_stop();
        for operation in all.iter().filter(is_an_end).chain(all.iter().filter(|it| !is_an_end(it)))
        {
            match operation.contradiction(sound.first().filter(|it| it.is_create()), stop) {
                Some((what, other)) => {
                    let [here, there] = [operation, other].map(|it| self.place(it));
                    let file = match here.source == there.source {
                        true => String::new(),
                        false => format!(" of {}", there.source),
                    };
                    let message =
                        format!("sandbox `{}` {what} on line {}{file}", group.name, other.line);
                    collector.skip_or_fail(Fault::Row(Error::input(message).at(here)))?;
                }
                None if operation.is_stop() => stop = Some(operation),
                None => sound.push(*operation),
            }
        }
        sound.extend(stop);
        group.operations = sound;
        Ok(())
    }

    fn place(&self, operation: &Operation) -> Place {
        let after = self.files.partition_point(|(first, _)| *first <= operation.number);
        self.files[after - 1].1.place(operation.line, "")
    }
}

impl Group {
    fn add(&mut self, mut operation: Operation, command: &str) {
        if let Kind::Exec { step, .. } | Kind::Served { request: Request::Exec(step), .. } =
            &mut operation.kind
            && !command.is_empty()
        {
            self.texts.push(command.into());
            step.command = self.texts.len() as u32;
        }
        self.operations.push(operation);
    }
}

impl Totals {
    fn add(&mut self, group: &Group) {
        self.uncreated += u64::from(!group.operations[0].is_create());
        for operation in &group.operations {
            let key = |number| (group.workload.clone(), number);
            match operation.kind {
                Kind::Exec { step, .. } | Kind::Served { request: Request::Exec(step), .. } => {
                    self.uncosted += u64::from(step.lacks_cpu_work);
                }
                Kind::Served { request: Request::Create { create, .. }, .. } => {
                    create
                        .snapshot
                        .inspect(|it| _ = self.restored.entry(key(*it)).or_insert(*operation));
                }
                Kind::Served {
                    request: Request::Control(ControlKind::Snapshot { number, .. }),
                    ..
                } => _ = self.taken.insert(key(number)),
                _ => {}
            }
        }
    }

    /// Adds the notes, and fails if a sandbox starts from a snapshot that no sandbox of its workload
    /// takes.
    fn conclude(
        self,
        collector: &mut Collector,
        place: impl Fn(&Operation) -> Place,
    ) -> Result<(), Error> {
        let Self { uncreated, uncosted, taken, restored } = self;
        if uncreated > 0 {
            collector.note(format!(
                "Sandboxes with no create ({uncreated}) arrive when their first operation starts."
            ));
        }
        if uncosted > 0 {
            collector.note(format!(
                "Commands with no recorded CPU work ({uncosted}) take their observed time on an idle node."
            ));
        }
        restored.iter().find(|(key, _)| !taken.contains(key)).map_or(
            Ok(()),
            |((_, number), create)| {
                let problem = format!("no sandbox of this workload takes the snapshot {number}");
                Err(Error::input(problem).at(place(create)))
            },
        )
    }
}

impl Operation {
    fn is_create(&self) -> bool {
        matches!(
            self.kind,
            Kind::Create { .. } | Kind::Served { request: Request::Create { .. }, .. }
        )
    }

    fn is_stop(&self) -> bool {
        matches!(self.kind, Kind::Stop { .. } | Kind::Served { request: Request::Stop { .. }, .. })
    }

    /// Whether it deletes a snapshot, which may outlive the sandbox that took it.
    pub fn is_delete(&self) -> bool {
        matches!(self.kind, Kind::Served { request: Request::Delete(_), .. })
    }

    pub fn request(&self) -> Option<Timed> {
        let Kind::Served { request, is_ok } = self.kind else { return None };
        self.times.map(|(start, end)| Timed { request, start, end, is_ok })
    }

    pub fn is_exec(&self) -> bool {
        matches!(self.kind, Kind::Exec { .. } | Kind::Served { request: Request::Exec(_), .. })
    }

    fn start(&self) -> Time {
        self.times.map_or(Time::NEVER, |(start, _)| start)
    }

    /// First comes the create, then what ran in order of start, and then what never ran.
    fn order(&self) -> impl Ord + use<> {
        let concurrent = match self.kind {
            Kind::Exec { step, .. } if self.ran => step.concurrent,
            _ => 0,
        };
        (!self.is_create(), !self.ran, self.start(), concurrent, self.number)
    }

    /// Returns how this operation contradicts the sandbox's `create` or `stop`, and which of the
    /// two.
    fn contradiction<'a>(
        &self,
        create: Option<&'a Self>,
        stop: Option<&'a Self>,
    ) -> Option<(&'static str, &'a Self)> {
        let too_early = |create: &Self| self.ran && self.start() < create.start();
        let too_late = |stop: &Self| self.ran && stop.ran && self.start() > stop.start();
        match (create, stop) {
            _ if self.is_delete() => None,
            (Some(create), _) if self.is_create() => Some(("was already created", create)),
            (_, Some(stop)) if self.is_stop() => Some(("was already stopped", stop)),
            _ if self.is_create() => None,
            (Some(create), _) if too_early(create) && self.is_stop() => {
                Some(("is stopped before its create", create))
            }
            (Some(create), _) if too_early(create) => {
                Some(("has a command before its create", create))
            }
            (_, Some(stop)) if too_late(stop) => Some(("has a command after its stop", stop)),
            _ => None,
        }
    }
}
