//! The task of one sandbox: it takes messages from its inbox in turn, and replies once to each.
//!
//! Only a command and a microVM's start are ever interrupted. Any other operation is short or
//! bounded, and runs to its end.

use std::collections::VecDeque;
use std::future::pending;
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;

use sandtable_guest::{Call, Configuration};
use sandtable_model::units::Span;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedReceiver;

use super::command::{Command, Order, crashed};
use super::instance::Instance;
use super::store::{Key, Lower};
use super::{Shared, transfers};
use crate::agent::guest::Failure;
use crate::agent::reporter::{Op, failed};
use crate::protocol::{Channel, Found, Image, Outcome, Reason, Report, SandboxSpec, ShellResult};

const HOST_NAME: &str = "sandbox";

pub enum Message {
    Exec(Op, Order),
    Change(Op, Change),
    /// Starts the sandbox anew from its origin, as a create does too.
    Reset(Op),
    Stop(Op),
    Cancel(u64),
    Connect(Channel),
    GiveFiles(Channel),
    Measure,
}

pub enum Change {
    Annotate(String),
    Snapshot { snapshot: u64, note: String },
    Pause { swap: bool },
    Resume,
}

/// What a sandbox is made from. It keeps those folders in the store.
pub struct Origin {
    pub spec: SandboxSpec,
    pub layers: Vec<Lower>,
    pub snapshot: Option<Lower>,
}

pub struct Sandbox {
    node: Rc<Shared>,
    id: u64,
    origin: Origin,
    /// There is none before the start, nor between a cancel and the stop or reset that follows.
    instance: Option<Instance>,
    /// The messages that arrived during a start.
    deferred: VecDeque<Message>,
    note: String,
    is_paused: bool,
    command: Option<(Op, Command)>,
    /// The instance's CPU time that has been charged to operations so far.
    charged: Span,
    /// What the instance before a reset used after its last operation.
    uncharged: Span,
}

/// What the next agent needs to adopt a sandbox. One without it was never ready.
#[derive(Serialize, Deserialize)]
struct Saved {
    sandbox: u64,
    spec: SandboxSpec,
    layers: Vec<PathBuf>,
    snapshot: Option<PathBuf>,
    note: String,
    is_paused: bool,
}

enum End {
    /// A stop request ended the sandbox or, with `None`, a wipe or the agent's end did.
    Stopped(Option<Op>),
    /// The sandbox failed, during the given operation if that was no command.
    Failed(Option<Op>, Failure),
}

impl Origin {
    pub fn lowers(&self) -> Vec<PathBuf> {
        self.layers.iter().chain(&self.snapshot).map(|lower| lower.to_path_buf()).collect()
    }
}

impl Sandbox {
    pub fn new(node: Rc<Shared>, id: u64, origin: Origin) -> Self {
        let (note, charged) = (origin.spec.note.clone(), Span::ZERO);
        let (instance, deferred, is_paused, command, uncharged) = Default::default();
        Self { node, id, origin, instance, deferred, note, is_paused, command, charged, uncharged }
    }

    /// Takes over what an earlier agent left, or destroys it if it was never ready or is broken.
    pub async fn adopt(node: Rc<Shared>, mut instance: Instance) -> Option<Self> {
        let restored = serde_json::from_str(&instance.note()).ok().and_then(|saved| {
            let Saved { sandbox, spec, layers, snapshot, note, is_paused } = saved;
            let layers = layers.iter().map(|it| node.store.hold(it)).collect::<Option<_>>()?;
            let snapshot = snapshot.map_or(Some(None), |it| node.store.hold(&it).map(Some))?;
            let origin = Origin { spec, layers, snapshot };
            Some(Self { note, is_paused, ..Self::new(node, sandbox, origin) })
        });
        match restored {
            // The earlier agent may have died during a snapshot, a pause or a resume.
            Some(mut sandbox) if sandbox.is_paused || instance.resume().await.is_ok() => {
                sandbox.instance = Some(instance);
                sandbox.charge();
                Some(sandbox)
            }
            _ => instance.destroy().await.and(None),
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn found(&self) -> Found {
        Found::Sandbox { sandbox: self.id, note: self.note.clone(), is_paused: self.is_paused }
    }

    /// Serves the sandbox until it is stopped or fails, or until `inbox` closes.
    pub async fn run(mut self, mut inbox: UnboundedReceiver<Message>) {
        let end = loop {
            if let Err(end) = self.step(&mut inbox).await {
                break end;
            }
        };
        if matches!(end, End::Stopped(None)) && self.node.is_leaving.get() {
            return;
        }
        let (node, id, deferred) = (self.node.clone(), self.id, std::mem::take(&mut self.deferred));
        self.end(end).await;
        inbox.close();
        node.forget(id);
        for message in deferred.into_iter().chain(std::iter::from_fn(|| inbox.try_recv().ok())) {
            node.reject(id, message);
        }
    }

    /// Handles the next message, or the end of the command or of the instance.
    async fn step(&mut self, inbox: &mut UnboundedReceiver<Message>) -> Result<(), End> {
        let event = async {
            let Some(instance) = &self.instance else { return pending().await };
            let command = self.command.as_mut().filter(|_| !self.is_paused);
            tokio::select! {
                biased;
                Some(result) = async { Some(command?.1.finish(instance).await) } => result,
                () = instance.wait() => Err(crashed("the sandbox ended")),
            }
        };
        let message = tokio::select! {
            biased;
            Some(message) = async { self.deferred.pop_front() } => message,
            message = inbox.recv() => message.ok_or(End::Stopped(None))?,
            result = event => {
                result.map_err(|failure| End::Failed(None, failure))?;
                self.end_command(Outcome::Ok);
                return Ok(());
            }
        };
        match (message, &mut self.instance) {
            (Message::Stop(op), _) => return Err(End::Stopped(Some(op))),
            (Message::Reset(op), _) => return self.reset(op, inbox).await,
            (message, None) => self.node.reject(self.id, message),
            (Message::Exec(op, _), _) if self.command.is_some() => {
                self.node.done(op, failed(Reason::BadRequest, "the sandbox has a command already"));
            }
            (Message::Exec(op, order), Some(instance)) => {
                match Command::begin(order, instance).await {
                    Ok(command) => self.command = Some((op, command)),
                    Err(failure) => return Err(End::Failed(Some(op), failure)),
                }
                self.set_paused(self.is_paused);
            }
            (Message::Change(op, change), _) => {
                // Nobody waits for a note, so its reply must carry no CPU time away.
                let is_note = matches!(change, Change::Annotate(_));
                match self.change(change).await {
                    Ok(()) if is_note => self.node.done(op, Outcome::Ok),
                    changed => return self.conclude(op, changed),
                }
            }
            (Message::Cancel(id), _) => {
                if self.command.as_ref().is_some_and(|(op, _)| op.id == id) {
                    self.end_command(Outcome::Cancelled);
                    self.destroy().await;
                }
            }
            (Message::GiveFiles(channel), Some(Instance::Container(_))) => {
                let (node, lower) = (self.node.clone(), self.snapshot().await.map_err(|it| it.1));
                tokio::task::spawn_local(
                    async move { transfers::give(&node, channel, lower).await },
                );
            }
            (Message::GiveFiles(channel), _) if self.is_paused => {
                channel.fail("a paused microVM cannot list its files; resume it first");
            }
            (Message::GiveFiles(channel), Some(instance)) => match instance.connect().await {
                Ok(guest) => _ = tokio::spawn(transfers::give_changes(channel, guest)),
                Err(error) => channel.fail(error),
            },
            (Message::Connect(channel), Some(instance)) => match instance.connect().await {
                Ok(guest) => _ = tokio::spawn(transfers::splice(channel, guest)),
                Err(error) => channel.fail(format!("the sandbox takes no call: {error}")),
            },
            (Message::Measure, Some(instance)) => {
                self.node
                    .reporter
                    .report(Report::Measured { sandbox: self.id, usage: instance.usage() });
            }
        }
        Ok(())
    }

    /// Replaces the instance, if there is one, by a new one from the sandbox's origin.
    async fn reset(&mut self, op: Op, inbox: &mut UnboundedReceiver<Message>) -> Result<(), End> {
        self.end_command(Outcome::Cancelled);
        self.uncharged = self.charge();
        self.destroy().await;
        (self.note, self.is_paused) = (self.origin.spec.note.clone(), false);
        let (is_slow, mut deferred) = (self.node.instances.are_microvms(), VecDeque::new());
        let ended = {
            let mut start = pin!(self.start());
            loop {
                let message = tokio::select! {
                    biased;
                    started = &mut start => break Ok(started),
                    message = inbox.recv(), if is_slow => message,
                };
                match message {
                    Some(Message::Cancel(id)) if id == op.id => break Err(None),
                    Some(Message::Stop(stop)) => break Err(Some(End::Stopped(Some(stop)))),
                    Some(message) => deferred.push_back(message),
                    None => break Err(Some(End::Stopped(None))),
                }
            }
        };
        self.deferred.append(&mut deferred);
        let reason = |error: &io::Error| match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Reason::DiskFull,
            io::ErrorKind::TimedOut => Reason::BootTimeout,
            _ => Reason::CreateFailed,
        };
        match ended {
            Ok(started) => {
                self.conclude(op, started.map_err(|it| Failure(reason(&it), it.to_string())))
            }
            Err(end) => {
                self.destroy().await;
                self.node.done(op, Outcome::Cancelled);
                end.map_or(Ok(()), Err)
            }
        }
    }

    async fn start(&mut self) -> io::Result<()> {
        let instance = self.instance.insert(Instance::start(&self.node, &self.origin).await?);
        let Image { env, workdir, user, accounts, .. } = self.origin.spec.image.clone();
        let configuration =
            Configuration { env, workdir, user, hostname: Some(HOST_NAME.into()), accounts };
        let configured = Call::new(instance.connect().await?).configure(configuration);
        self.node.in_time(async { configured.await.map_err(io::Error::other) }).await?;
        self.save()
    }

    async fn change(&mut self, change: Change) -> Result<(), Failure> {
        match change {
            Change::Annotate(note) => {
                self.note = note;
                self.save().map_err(crashed)
            }
            Change::Snapshot { snapshot, note } => {
                let taken = self.snapshot().await.and_then(|lower| {
                    let kept = self.node.store.keep(Key::Snapshot(snapshot), lower, note);
                    kept.map_err(|error| Failure(Reason::SnapshotFailed, error.to_string()))
                });
                self.node.store.collect_garbage().await;
                taken
            }
            Change::Pause { swap } => {
                // A swap takes long, and is no part of the command that it interrupts.
                self.set_paused(true);
                self.instance().pause(swap).await.map_err(crashed)?;
                self.save().map_err(crashed)
            }
            Change::Resume => {
                self.is_paused = false;
                self.save().map_err(crashed)?;
                self.instance().resume().await.map(|()| self.set_paused(false)).map_err(crashed)
            }
        }
    }

    /// Saves the sandbox as a new folder of the store.
    async fn snapshot(&mut self) -> Result<Lower, Failure> {
        let lower = self
            .node
            .store
            .reserve()
            .map_err(|it| Failure(Reason::SnapshotFailed, it.to_string()))?;
        let instance = self.instance.as_mut().expect("the caller has checked");
        instance.snapshot(&lower, &self.origin).await.map(|()| lower)
    }

    fn instance(&mut self) -> &mut Instance {
        self.instance.as_mut().expect("the caller has checked")
    }

    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.command.iter_mut().for_each(|(_, command)| command.keep_time(!is_paused));
    }

    /// Records the sandbox for the next agent, if there may be one.
    fn save(&mut self) -> io::Result<()> {
        let persists = self.node.resources.setup.persistence.is_some();
        let Some(instance) = self.instance.as_mut().filter(|_| persists) else { return Ok(()) };
        let Origin { spec, layers, snapshot } = &self.origin;
        instance.set_note(serde_json::to_string(&Saved {
            sandbox: self.id,
            spec: spec.clone(),
            layers: layers.iter().map(|lower| lower.to_path_buf()).collect(),
            snapshot: snapshot.as_deref().map(Into::into),
            note: self.note.clone(),
            is_paused: self.is_paused,
        })?)
    }

    /// Replies to an operation, unless its failure ends the sandbox.
    fn conclude(&mut self, op: Op, result: Result<(), Failure>) -> Result<(), End> {
        let outcome = match result {
            Ok(()) => Outcome::Ok,
            Err(Failure(reason @ Reason::SnapshotFailed, why)) => failed(reason, &why),
            Err(failure) => return Err(End::Failed(Some(op), failure)),
        };
        // While a command runs, the instance's CPU time is that command's.
        let cpu = if self.command.is_some() { Span::ZERO } else { self.charge() };
        let launch = self.instance.as_mut().map_or(Span::ZERO, Instance::take_launch);
        self.node.done_with_cost(op, [cpu, launch], None, outcome);
        Ok(())
    }

    /// Destroys the instance, and only then reports the end.
    async fn end(mut self, end: End) {
        let (op, failure) = match (end, &self.instance) {
            (End::Stopped(op), _) => {
                self.end_command(Outcome::Cancelled);
                (op, None)
            }
            (End::Failed(op, failure), Some(instance)) => {
                (op, Some(instance.diagnose(failure).await))
            }
            (End::Failed(op, failure), None) => (op, Some(failure)),
        };
        let (command, cpu) = (self.take_command(), self.charge());
        let outcome = match (failure, self.destroy().await) {
            (Some(Failure(reason @ Reason::Crashed, why)), Some(how)) => {
                failed(reason, &format!("{why} ({how})"))
            }
            (Some(Failure(reason, why)), _) => failed(reason, &why),
            (None, _) => Outcome::Ok,
        };
        let Self { node, id: sandbox, origin, .. } = self;
        drop(origin);
        node.store.collect_garbage().await;
        if let (None, None, Outcome::Failed { reason, detail }) = (&op, &command, outcome.clone()) {
            node.reporter.report(Report::Died { sandbox, reason, detail });
        }
        if let Some((op, cpu, ran)) = command {
            node.done_with_cost(op, [cpu, Span::ZERO], ran, outcome.clone());
        }
        op.into_iter()
            .for_each(|op| node.done_with_cost(op, [cpu, Span::ZERO], None, outcome.clone()));
    }

    async fn destroy(&mut self) -> Option<String> {
        self.charged = Span::ZERO;
        self.instance.take()?.destroy().await
    }

    fn end_command(&mut self, outcome: Outcome) {
        if let Some((op, cpu, ran)) = self.take_command() {
            self.node.done_with_cost(op, [cpu, Span::ZERO], ran, outcome);
        }
    }

    fn take_command(&mut self) -> Option<(Op, Span, Option<ShellResult>)> {
        let (op, command) = self.command.take()?;
        let ran = self.instance.as_ref().and_then(|instance| command.result(instance));
        Some((op, self.charge(), ran))
    }

    /// Returns the CPU time that the instance has used since the last call.
    fn charge(&mut self) -> Span {
        let cpu = self.instance.as_ref().map_or(Span::ZERO, |it| it.reading().cpu - self.charged);
        self.charged += cpu;
        cpu + std::mem::take(&mut self.uncharged)
    }
}
