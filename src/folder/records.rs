//! Writes `sandboxes.csv`, `trace.csv` and `perfetto.json` while the run goes on.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use sandtable_model::api::Work;
use sandtable_model::facts::{Fact, Observer, Subject};
use sandtable_model::ids::Label;
use sandtable_model::lifecycle::{Outcome, Reason, State};
use sandtable_model::lineage;
use sandtable_model::scenario::{Scenario, Workload};
use sandtable_model::units::{Span, Time};
use sandtable_real::protocol::ShellResult;
use sandtable_workload::{IdealStep, Plan, Script};

use super::perfetto::Perfetto;
use super::{Folder, Names, PERFETTO, SANDBOXES, TRACE};
use crate::error::Error;
use crate::trace::{
    COMMAND_COLUMNS, Cells, LIST_HEADER, OPERATIONS_HEADER, OperationRow, STEP_COLUMNS,
};

/// What each shell command of a real run was measured to cost, by its sandbox and step.
pub type Costs = HashMap<(Label, u32), ShellResult>;

/// Which of the files to write.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    pub sandboxes: bool,
    pub trace: bool,
    pub perfetto: bool,
}

pub struct Records<'a> {
    scenario: &'a Scenario,
    scripts: Vec<Script>,
    names: Names,
    has_commands: bool,
    has_step_columns: bool,
    /// Counts the steps that already have rows, for each request that was retried or may be.
    written: HashMap<Label, u32>,
    /// Lists each workload's batches so far, by their first index, trainer and step. It is `None`
    /// unless the scenario has jobs or groups.
    batches: Option<Vec<Vec<[u64; 3]>>>,
    costs: Costs,
    list: Option<OutputFile>,
    trace: Option<OutputFile>,
    perfetto: Option<(OutputFile, Perfetto)>,
}

/// An open file, and the first error in writing it.
struct OutputFile {
    name: &'static str,
    file: BufWriter<File>,
    failure: Option<io::Error>,
}

/// One row of `trace.csv`. A field that is `None` leaves its cell empty.
#[derive(Default)]
struct Operation<'a> {
    op: &'static str,
    times: Option<(Time, Time)>,
    think: Option<Span>,
    command: Option<Work>,
    plan: Option<Plan>,
    outcome: &'static str,
    ran: Option<&'a ShellResult>,
    /// A command has the number of its step.
    step: Option<u32>,
}

/// At most this many steps are written past a sandbox's deadline or the run's end, where a replay
/// with the same limits cannot reach them. Otherwise a lifetime of years would fill the disk.
const STEPS_BEYOND_REACH: u64 = 10_000;

/// These columns end `sandboxes.csv` if a scenario has jobs or groups.
const ROLLOUT_COLUMNS: &str = "trainer,step,group";

impl Wanted {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        [
            self.sandboxes.then_some(SANDBOXES),
            self.trace.then_some(TRACE),
            self.perfetto.then_some(PERFETTO),
        ]
        .into_iter()
        .flatten()
    }
}

impl<'a> Records<'a> {
    /// Creates the files and writes their headers. Returns `None` if no file is wanted.
    pub fn open(
        scenario: &'a Scenario,
        wanted: Wanted,
        costs: Costs,
        folder: &Folder,
    ) -> Result<Option<Self>, Error> {
        if wanted.names().next().is_none() {
            return Ok(None);
        }
        if wanted.trace && scenario.workloads.iter().any(Workload::has_live_client) {
            return Err(Error::input(
                "`--record trace` cannot record a live program's requests again",
            )
            .help("leave it out: the result folder gets a copy of the served trace"));
        }
        let output = |name, header: &str| -> Result<OutputFile, Error> {
            let file = BufWriter::with_capacity(1 << 16, folder.create(name)?);
            let mut output = OutputFile { name, file, failure: None };
            output.write(&format!("{header}\n"));
            Ok(output)
        };
        let perfetto =
            wanted.perfetto.then(|| output(PERFETTO, &Perfetto::opening())).transpose()?;
        let has_commands = scenario.workloads.iter().any(Workload::has_texts);
        let has_step_columns = scenario
            .workloads
            .iter()
            .filter_map(|it| it.recording())
            .any(|it| it.outline.has_step_columns);
        let header = [
            Some(OPERATIONS_HEADER),
            has_commands.then_some(COMMAND_COLUMNS),
            has_step_columns.then_some(STEP_COLUMNS),
        ];
        let header = &header.into_iter().flatten().collect::<Vec<_>>().join(",");
        let has_rollouts = (scenario.workloads.iter())
            .any(|workload| workload.options.job.is_some() || workload.options.group.is_some());
        let list_header = match has_rollouts {
            true => &format!("{LIST_HEADER},{ROLLOUT_COLUMNS}"),
            false => LIST_HEADER,
        };
        Ok(Some(Self {
            has_commands,
            has_step_columns,
            written: HashMap::new(),
            batches: (has_rollouts && wanted.sandboxes)
                .then(|| vec![Vec::new(); scenario.workloads.len()]),
            costs,
            scenario,
            scripts: Script::all(scenario),
            names: Names::new(scenario)?,
            perfetto: perfetto.map(|output| (output, Perfetto::new(scenario))),
            list: wanted.sandboxes.then(|| output(SANDBOXES, list_header)).transpose()?,
            trace: wanted.trace.then(|| output(TRACE, header)).transpose()?,
        }))
    }

    /// Returns the first error in writing any of the files.
    pub fn check(&self, folder: &Folder) -> Result<(), Error> {
        let mut outputs = self
            .list
            .iter()
            .chain(&self.trace)
            .chain(self.perfetto.iter().map(|(output, _)| output));
        let failure =
            outputs.find_map(|output| Some(folder.failed(output.name, output.failure.as_ref()?)));
        failure.map_or(Ok(()), Err)
    }

    /// Finishes the files, and returns notes on what they lack.
    pub fn close(mut self, folder: &Folder) -> Result<Vec<String>, Error> {
        let notes = self.perfetto.iter().filter_map(|(_, perfetto)| perfetto.note()).collect();
        let perfetto = self.perfetto.as_mut().map(|(output, perfetto)| {
            output.write(perfetto.closing());
            output
        });
        for output in self.list.iter_mut().chain(&mut self.trace).chain(perfetto) {
            output.failure = output.failure.take().or_else(|| output.file.flush().err());
        }
        self.check(folder).map(|()| notes)
    }

    #[inline(never)]
    fn created(&mut self, sandbox: Subject<'_>, end: Time, outcome: &'static str) {
        let plan = Some(self.scripts[sandbox.workload.index()].plan(sandbox.index));
        let times = Some((sandbox.life.arrival, end));
        self.operation(
            sandbox,
            Operation { op: "create", times, plan, outcome, ..Operation::default() },
        );
    }

    #[inline(never)]
    fn step(
        &mut self,
        sandbox: Subject<'_>,
        step: u32,
        times: Option<(Time, Time)>,
        outcome: &'static str,
    ) {
        let script = &self.scripts[sandbox.workload.index()];
        let (index, ran) = (sandbox.index, self.costs.remove(&(sandbox.label(), step)));
        let told = script.is_costed(index, step).then(|| script.work(index, step));
        let (think, command) =
            (Some(script.think(index, step)), ran.as_ref().map(|ran| ran.cost).or(told));
        let has_failed = ran.as_ref().is_some_and(|ran| ran.status > Some(0));
        let (outcome, ran, step) =
            (if has_failed { "failed" } else { outcome }, ran.as_ref(), Some(step));
        self.operation(
            sandbox,
            Operation { op: "exec", times, think, command, plan: None, outcome, ran, step },
        );
    }

    #[inline(never)]
    fn ended(&mut self, now: Time, sandbox: Subject<'_>) {
        let life = sandbox.life;
        let (ready, stopping) = (life.reached(State::Ready), life.reached(State::Stopping));
        let (steps, ideal_length) = self.asked_for(sandbox);
        if self.trace.is_some() {
            if ready.is_none() {
                self.created(sandbox, stopping.unwrap_or(now), life.outcome.name());
            }
            self.steps_not_run(sandbox, steps);
            let think = Some(self.scripts[sandbox.workload.index()].linger(sandbox.index));
            let (times, outcome) =
                stopping.map_or((None, "not_run"), |at| (Some((at, now)), life.outcome.name()));
            self.operation(
                sandbox,
                Operation { op: "stop", times, think, outcome, ..Operation::default() },
            );
        }
        if self.list.is_some() {
            let lived = ready.map(|ready| stopping.unwrap_or(now) - ready).unwrap_or_default();
            let duration =
                if life.outcome == Outcome::Completed { lived } else { lived.max(ideal_length) };
            let mut row = self.row(sandbox);
            row.seconds(Some(life.arrival.0)).seconds(Some(duration.min(Span::LIMIT).0));
            row.reservation(Some(life.cpu), Some(life.memory));
            row.text(self.node_name(sandbox)).text(life.outcome.name());
            row.text(life.outcome.reason().map_or("", |reason| reason.name()));
            row.seconds(ready.map(|ready| ready.0)).seconds(Some(now.0));
            row.seconds(Some((life.reached(State::Admitted).unwrap_or(now) - life.arrival).0));
            row.ratio(
                Some(u64::from(
                    sandbox.commands
                        - self.scripts[sandbox.workload.index()].steps_done(sandbox.index),
                )),
                1,
            );
            row.version();
            if let Some(batches) = &self.batches {
                let (at, index) = (sandbox.workload.index(), lineage::original(sandbox.index));
                let batches = &batches[at];
                let batch =
                    batches[..batches.partition_point(|[first, ..]| *first <= index)].last();
                row.ratio(batch.map(|[_, trainer, _]| *trainer), 1);
                row.ratio(batch.map(|[_, _, step]| *step), 1);
                row.ratio(self.scenario.workloads[at].options.group.map(|size| index / size), 1);
            }
            self.list.iter_mut().for_each(|output| output.write(row.end()));
        }
    }

    /// Writes the steps up to `steps` that have no row yet. A retry takes the steps of its first
    /// attempt, and may get further through them, so its end adds to that attempt's rows.
    fn steps_not_run(&mut self, attempt: Subject<'_>, steps: u32) {
        let index = lineage::original(attempt.index);
        let (first, is_first) = (
            Subject { index, node: attempt.node.filter(|_| index == attempt.index), ..attempt },
            index == attempt.index,
        );
        if lineage::child(attempt.index) > 0 {
            return;
        }
        let written = self.written.get(&first.label()).copied().unwrap_or(0);
        let from = written.max(if is_first { attempt.commands } else { 0 });
        (from..steps).for_each(|step| self.step(first, step, None, "not_run"));
        let retries = self.scenario.workload(attempt.workload).options.retry.is_some();
        if retries && (attempt.life.outcome != Outcome::Completed || !is_first) {
            self.written.insert(first.label(), from.max(steps));
        }
    }

    /// Returns how many steps a sandbox asked for, and how long it would live on an ideal node. A
    /// sandbox that repeats its steps asks for as many as it ran, or as would fill its lifetime
    /// there.
    fn asked_for(&self, sandbox: Subject<'_>) -> (u32, Span) {
        let (script, index) = (&self.scripts[sandbox.workload.index()], sandbox.index);
        let plan = script.plan(index);
        let lifetime = plan.lifetime.unwrap_or_default();
        let spec = script.sandbox(index);
        let idle_timeout = spec.idle_timeout.unwrap_or(Span::LIMIT);
        let mut reach =
            (self.scenario.end() - sandbox.life.arrival).min(spec.ttl.unwrap_or(Span::LIMIT));
        let (mut steps, mut length, mut beyond_reach) = (script.steps_done(index), Span::ZERO, 0);
        // Commands of unknown cost are written only as far as they ran, if one of them ended the
        // sandbox or if they repeat. The rest were never measured.
        let gave_up = matches!(
            sandbox.life.outcome.reason(),
            Some(
                Reason::CommandFailed
                    | Reason::CommandTimeout
                    | Reason::OutputLimit
                    | Reason::Crashed
            )
        );
        let is_endless = plan.steps == Plan::ENDLESS && !script.is_costed(index, 0);
        let most = if gave_up && !script.is_costed(index, sandbox.commands) || is_endless {
            sandbox.commands
        } else {
            plan.steps
        };
        // `sandboxes.csv` needs only the length, and a sandbox that repeats lives for its lifetime.
        let needs_steps = self.trace.is_some() || !plan.repeats;
        // A turn for one more command may have begun, and the fleet have made it outlast the lifetime.
        let takes_turns = plan.repeats && script.workload().options.inference.is_some();
        let begun = sandbox.commands + u32::from(takes_turns);
        let mut ideal = script.ideal_steps(index, steps);
        while needs_steps
            && steps < most
            && beyond_reach < STEPS_BEYOND_REACH
            && let Some(IdealStep { think, issued, idle_from, .. }) = ideal.next()
        {
            if think > idle_timeout {
                reach = reach.min(length);
            }
            if steps >= begun {
                if plan.steps == Plan::ENDLESS && issued >= lifetime {
                    break;
                }
                // Steps that take no time on an ideal node would never fill a lifetime.
                beyond_reach += u64::from(length > reach || plan.repeats && idle_from == length);
            }
            (steps, length) = (steps + 1, idle_from);
        }
        (steps, if plan.repeats { lifetime } else { lifetime.max(length + script.linger(index)) })
    }

    fn operation(&mut self, sandbox: Subject<'_>, operation: Operation<'_>) {
        // A replay makes its own retries and children.
        if self.trace.is_none() || sandbox.index != lineage::original(sandbox.index) {
            return;
        }
        let Operation { op, times, think, command, plan, outcome, ran, step } = operation;
        let bounded = |span: Span| span.min(Span::LIMIT);
        // A pooled request has its member's reservation, which is not what it asked for.
        let asked = plan.map(|_| self.scripts[sandbox.workload.index()].reserved(sandbox.index));
        let mut row = OperationRow {
            sandbox: &self.names.sandbox(sandbox.workload, sandbox.index),
            workload: &self.scenario.workloads[sandbox.workload.index()].name,
            op,
            start: times.map(|(start, _)| start - Time::ZERO),
            end: times.map(|(_, end)| end - Time::ZERO),
            think: think.map(bounded),
            cost: command.map(|work| [work.cpu, work.wait].map(bounded)),
            threads: command.map(|work| work.threads),
            cpu: asked.map(|asked| asked.cpu),
            memory: asked.map(|asked| asked.memory),
            lifetime: plan.and_then(|plan| plan.lifetime).map(bounded),
            repeats: plan.is_some_and(|plan| plan.repeats),
            node: self.node_name(sandbox),
            outcome,
        }
        .cells();
        if self.has_commands {
            let script = &self.scripts[sandbox.workload.index()];
            row.text(&step.and_then(|step| script.text(sandbox.index, step)).unwrap_or_default());
            row.ratio(ran.and_then(|ran| ran.status).map(u64::from), 1);
            row.ratio(ran.map(|ran| ran.output_bytes), 1);
        }
        if self.has_step_columns {
            let script = &self.scripts[sandbox.workload.index()];
            let recorded = |step| script.recorded_step(sandbox.index, step).unwrap_or_default();
            row.step_columns(step.map(recorded), None);
        }
        self.trace.iter_mut().for_each(|output| output.write(row.end()));
    }

    /// Begins a row with the names of the sandbox and of its workload.
    fn row(&self, sandbox: Subject<'_>) -> Cells {
        let mut row = Cells::default();
        row.text(&self.names.sandbox(sandbox.workload, sandbox.index));
        row.text(&self.scenario.workloads[sandbox.workload.index()].name);
        row
    }

    fn node_name(&self, sandbox: Subject<'_>) -> &str {
        sandbox.node.map_or("", |node| self.names.node(node))
    }
}

impl Observer for Records<'_> {
    #[inline(always)]
    fn observe(&mut self, now: Time, fact: Fact<'_>) {
        if let Some((output, perfetto)) = &mut self.perfetto {
            output.write(perfetto.events(now, fact, &self.names));
        }
        match fact {
            Fact::Created { sandbox, .. } => self.created(sandbox, now, "ok"),
            Fact::Command { sandbox, number, issued, finished, .. } => {
                let outcome = if finished { "ok" } else { "abandoned" };
                self.step(sandbox, number, Some((issued, now)), outcome);
            }
            Fact::Moved { sandbox, to: State::Ended, .. } => self.ended(now, sandbox),
            Fact::Batched { workload, trainer, step, first, .. } => {
                if let Some(batches) = &mut self.batches {
                    batches[workload.index()].push([first, trainer, step]);
                }
            }
            _ => {}
        }
    }
}

impl OutputFile {
    fn write(&mut self, text: &str) {
        if self.failure.is_none() {
            self.failure = self.file.write_all(text.as_bytes()).err();
        }
    }
}
