//! Creates, commands and stops in any order, from which each sandbox's steps and the gaps between
//! them are worked out.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use indexmap::IndexSet;
use sandtable_model::recording::{ControlKind, Recorded, Step};
use sandtable_model::units::{Bytes, Cores, Span, Time};

use super::collector::{Collector, too_many};
use super::import::TraceWriter;
use super::names::Names;
use super::requests::{self, Request, Timed};
use super::room;
use super::source::Source;
use super::stats::Observed;
use super::table::Fault;
use super::writing::needs_step_columns;
use crate::error::{Error, Place};

pub(super) type Reservation = (Option<Cores>, Option<Bytes>);

/// One operation as a format reads it, with times on the file's clock.
pub(super) struct Entry<'a> {
    pub workload: &'a str,
    pub sandbox: &'a str,
    pub line: u64,
    /// The operation's start and end. Only one that never ran may lack them.
    pub times: Option<(i128, i128)>,
    pub ran: bool,
    pub reservation: Reservation,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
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
    Stop {
        think: Option<Span>,
    },
    /// A request of a live program, and whether it was answered as that wished.
    Served {
        request: Request,
        is_ok: bool,
    },
}

/// The operations of all files. They are held until the end, since rows come in any order.
#[derive(Default)]
pub(super) struct Operations {
    all: Vec<Operation>,
    names: Names,
    /// The distinct reservations, which are usually few.
    reservations: IndexSet<Reservation>,
    /// Each file, and the number of its first operation.
    files: Vec<(u32, Source)>,
}

#[derive(Clone, Copy)]
pub(super) struct Operation {
    sandbox: u32,
    /// How many operations were read before this one.
    number: u32,
    line: u32,
    reservation: u32,
    /// `start` and `end` are `NEVER` if the operation has no times.
    start: Time,
    end: Time,
    pub ran: bool,
    pub kind: Kind,
}

impl Operations {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// How many sandboxes there are, and how many distinct reservations.
    pub fn distinct(&self) -> [u64; 2] {
        [self.names.count(), self.reservations.len()].map(|count| count as u64)
    }

    pub fn begin_file(&mut self, source: &Source) {
        self.files.push((self.all.len() as u32, source.clone()));
    }

    pub fn add(
        &mut self,
        entry: &Entry<'_>,
        workload: u32,
        times: Option<(Time, Time)>,
    ) -> Result<(), Error> {
        let (start, end) = times.unwrap_or((Time::NEVER, Time::NEVER));
        let operation = Operation {
            sandbox: self.names.intern(workload, entry.sandbox).ok_or_else(too_many)?,
            number: self.all.len().try_into().map_err(|_| too_many())?,
            line: entry.line.try_into().unwrap_or(u32::MAX),
            reservation: self.reservations.insert_full(entry.reservation).0 as u32,
            start,
            end,
            ran: entry.ran,
            kind: entry.kind,
        };
        room::push(&mut self.all, operation);
        Ok(())
    }

    /// Hands `collector` the sandboxes, and `writer` the operations of each.
    pub fn assemble(
        mut self,
        collector: &mut Collector,
        mut writer: Option<&mut TraceWriter<'_>>,
    ) -> Result<(), Error> {
        self.names.close();
        self.check_snapshots()?;
        if let Some(writer) = &mut writer {
            writer.has_step_columns =
                needs_step_columns(self.all.iter().filter_map(Operation::step));
        }
        // Operations are taken from the back, so that their memory can go to the sandboxes and
        // steps.
        self.all.sort_unstable_by_key(|operation| Reverse(operation.order()));
        let (mut group, mut sound, mut steps, mut uncreated) =
            (Vec::new(), Vec::new(), Vec::new(), 0u64);
        while let Some(&first) = self.all.last() {
            group.clear();
            group.extend(std::iter::from_fn(|| {
                self.all.pop_if(|next| next.sandbox == first.sandbox)
            }));
            room::release(&mut self.all);
            self.drop_contradictions(&group, &mut sound, collector)?;
            let (workload, name) = self.names.get(first.sandbox);
            let Some((arrival, _)) = sound.iter().find_map(Operation::times) else {
                let message = format!("no row of sandbox `{name}` says when it arrived");
                return Err(Error::input(message).at(self.place(&first)));
            };
            uncreated += u64::from(!sound[0].is_create());
            self.take_work_from_waits(&mut sound);
            observe(&sound, &mut collector.observed);
            let recorded = self.asked_for(&sound, arrival, &mut steps);
            if let Some(writer) = &mut writer {
                writer.operations(collector, (workload, name), &recorded, &sound)?;
            }
            collector
                .add(workload, name, arrival, recorded, &steps)
                .map_err(|e| e.at(self.place(&first)))?;
        }
        if uncreated > 0 {
            collector.note(format!(
                "Sandboxes with no create ({uncreated}) arrive when their first operation starts."
            ));
        }
        Ok(())
    }

    /// Fails if a sandbox starts from a snapshot that no sandbox of its workload takes.
    fn check_snapshots(&self) -> Result<(), Error> {
        let key = |operation: &Operation, number| (self.names.get(operation.sandbox).0, number);
        let taken = self.all.iter().filter_map(|it| match it.request()?.request {
            Request::Control(ControlKind::Snapshot { number, .. }) => Some(key(it, number)),
            _ => None,
        });
        let taken: HashSet<_> = taken.collect();
        let orphan = self.all.iter().find_map(|it| match it.request()?.request {
            Request::Create { create, .. } => {
                create.snapshot.filter(|number| !taken.contains(&key(it, *number))).zip(Some(it))
            }
            _ => None,
        });
        orphan.map_or(Ok(()), |(number, create)| {
            let problem = format!("no sandbox of this workload takes the snapshot {number}");
            Err(Error::input(problem).at(self.place(create)))
        })
    }

    /// How many commands gave neither their CPU work nor their wait.
    pub fn uncosted(&self) -> usize {
        let is_uncosted = |it: &&Operation| {
            matches!(it.kind, Kind::Exec { step, is_costed: false, .. } if !step.is_untold && step.cpu == Span::ZERO)
                || matches!(it.kind, Kind::Served { request: Request::Exec(step), .. } if step.includes_overhead)
        };
        self.all.iter().filter(is_uncosted).count()
    }

    /// Leaves in `sound` those of one sandbox's operations that contradict no other.
    fn drop_contradictions(
        &self,
        group: &[Operation],
        sound: &mut Vec<Operation>,
        collector: &mut Collector,
    ) -> Result<(), Error> {
        sound.clear();
        let mut stop = None;
        // The create and the stop go first, since each command is judged against them.
        let (create_or_stop, execs) = (
            |o: &&Operation| o.is_create() || o.is_stop(),
            |o: &&Operation| !o.is_create() && !o.is_stop(),
        );
        for operation in group.iter().filter(create_or_stop).chain(group.iter().filter(execs)) {
            match operation.contradiction(sound.first().filter(|o| o.is_create()), stop) {
                Some((what, other)) => {
                    let (name, [here, there]) = (
                        self.names.get(other.sandbox).1,
                        [operation, other].map(|it| self.place(it)),
                    );
                    let file = if here.source == there.source {
                        String::new()
                    } else {
                        format!(" of {}", there.source)
                    };
                    let message = format!("sandbox `{name}` {what} on line {}{file}", other.line);
                    collector.skip_or_fail(Fault::Row(Error::input(message).at(here)))?;
                }
                None if operation.is_stop() => stop = Some(operation),
                None => sound.push(*operation),
            }
        }
        sound.extend(stop);
        Ok(())
    }

    /// Gives each command that has only CPU work the rest of its observed time as its wait.
    fn take_work_from_waits(&self, operations: &mut [Operation]) {
        let reserved =
            operations.iter().find_map(|it| self.reservations[it.reservation as usize].0);
        for operation in operations {
            if let Kind::Exec { step, is_costed: is_costed @ false, .. } = &mut operation.kind
                && step.cpu > Span::ZERO
            {
                let needed = step.cpu.0.div_ceil(step.wait.0.max(1));
                let cores = reserved.map_or(needed, |cores| cores.threads().into());
                step.wait -= Span(step.cpu.0.div_ceil(cores.clamp(1, step.threads.into())));
                *is_costed = true;
            }
        }
    }

    /// Returns what one sandbox asked for, from its operations in order, and puts its steps in
    /// `steps`.
    fn asked_for(
        &self,
        operations: &[Operation],
        arrival: Time,
        steps: &mut Vec<Step>,
    ) -> Recorded {
        steps.clear();
        let requests: Vec<_> = operations.iter().filter_map(Operation::request).collect();
        let mut sandbox = match requests.is_empty() {
            true => Recorded::default(),
            false => requests::asked_for(&requests, steps),
        };
        // `running` holds the ends of the commands under way. `latest` is the last start or end so
        // far.
        let (mut running, mut latest) = (BinaryHeap::new(), arrival);
        for operation in operations {
            let (cpu, memory) = self.reservations[operation.reservation as usize];
            sandbox.cpu = sandbox.cpu.or(cpu);
            sandbox.memory = sandbox.memory.or(memory);
            let times = operation.times().filter(|_| operation.is_exec());
            // A stop, or a command without times, comes after all running commands have ended.
            while let Some(&Reverse(end)) = running.peek()
                && times.is_none_or(|(start, _)| end <= start)
            {
                latest = latest.max(end);
                running.pop();
            }
            let (start, end) = operation.times().unwrap_or((latest, latest));
            // The subtraction saturates, so a command that begins during the create has no gap.
            let gap = start - latest;
            latest = latest.max(if operation.is_exec() { start } else { end });
            match operation.kind {
                Kind::Create { lifetime, repeats } => {
                    (sandbox.lifetime, sandbox.repeats) = (lifetime, repeats);
                }
                Kind::Exec { step, has_think, .. } => {
                    let seen = running.len().try_into().unwrap_or(u16::MAX);
                    let concurrent = if step.concurrent > 0 { step.concurrent } else { seen };
                    steps.push(Step {
                        think: if has_think { step.think } else { gap },
                        concurrent,
                        ..step
                    });
                    running.push(Reverse(end));
                }
                Kind::Stop { think } => sandbox.linger = think.unwrap_or(gap),
                Kind::Served { .. } => {}
            }
        }
        sandbox
    }

    fn place(&self, operation: &Operation) -> Place {
        let after = self.files.partition_point(|(first, _)| *first <= operation.number);
        self.files[after - 1].1.place(operation.line.into(), "")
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
    fn is_delete(&self) -> bool {
        matches!(self.kind, Kind::Served { request: Request::Delete(_), .. })
    }

    pub fn request(&self) -> Option<Timed> {
        let Kind::Served { request, is_ok } = self.kind else { return None };
        Some(Timed { request, start: self.start, end: self.end, is_ok })
    }

    fn is_exec(&self) -> bool {
        matches!(self.kind, Kind::Exec { .. } | Kind::Served { request: Request::Exec(_), .. })
    }

    fn step(&self) -> Option<&Step> {
        if let Kind::Exec { step, .. } = &self.kind { Some(step) } else { None }
    }

    pub fn times(&self) -> Option<(Time, Time)> {
        (self.start != Time::NEVER).then_some((self.start, self.end))
    }

    /// Orders by sandbox. Within one come its create, what ran in order of start, and what never
    /// ran.
    fn order(&self) -> impl Ord + use<> {
        let concurrent = self.step().filter(|_| self.ran).map_or(0, |step| step.concurrent);
        (self.sandbox, !self.is_create(), !self.ran, self.start, concurrent, self.number)
    }

    /// Returns how this operation contradicts the sandbox's `create` or `stop`, and which of the
    /// two.
    fn contradiction<'a>(
        &self,
        create: Option<&'a Self>,
        stop: Option<&'a Self>,
    ) -> Option<(&'static str, &'a Self)> {
        let too_early = |create: &Self| self.ran && self.start < create.start;
        let too_late = |stop: &Self| self.ran && stop.ran && self.start > stop.start;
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

/// Adds what one sandbox was seen to do to the trace's figures.
fn observe(operations: &[Operation], observed: &mut Observed) {
    let mut life: Option<(Time, Time)> = None;
    for operation in operations.iter().filter(|operation| operation.ran && !operation.is_delete()) {
        let Some((start, end)) = operation.times() else { continue };
        life = Some(life.map_or((start, end), |(first, last)| (first.min(start), last.max(end))));
        if operation.is_exec() {
            observed.command(end - start);
        }
    }
    if let Some((start, end)) = life {
        observed.life(start, end);
    }
}
