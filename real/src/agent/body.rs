//! What holds a sandbox at the moment: a process, a snapshot on disk, or nothing.
//!
//! An operation here that fails or is abandoned must be followed by [`Body::destroy`].

use std::future::pending;

use sandtable_model::units::Span;

use super::child::{Child, Mishap};
use super::firecracker::Size;
use super::guest::{Failure, Guest, Kind};
use super::node::Shared;
use super::ration::Ration;
use super::snapshots::Snapshot;
use crate::protocol::Reason;

pub struct Body<'a> {
    node: &'a Shared,
    pub size: Size,
    pub ration: Ration,
    pub child: Child,
    pub guest: Guest,
    pub state: State,
    /// What it is swapped out to, or is in the middle of writing or loading.
    files: Option<Snapshot>,
    /// The CPU time of its earlier processes, and of the work on its files.
    spent: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Paused,
    Swapped,
    Destroyed,
}

/// What a sandbox starts from. A snapshot is named by its path from the agent's folder.
pub enum Source {
    Boot,
    Template(String),
    Parent { snapshot: String, copies: bool },
}

impl<'a> Body<'a> {
    pub fn new(node: &'a Shared, size: Size, ration: Ration) -> Self {
        let (child, guest) = (Child::none(), Guest::default());
        Self {
            node,
            size,
            ration,
            child,
            guest,
            state: State::Destroyed,
            files: None,
            spent: Span::ZERO,
        }
    }

    pub async fn start(&mut self, source: Source) -> Result<(), Failure> {
        in_time(self.node, async {
            let is_restored = !matches!(source, Source::Boot);
            let mut chores = self.ration.at_boot();
            self.guest = Guest::default();
            match source {
                Source::Boot => self.boot().await?,
                Source::Template(snapshot) => self.load(&snapshot).await?,
                Source::Parent { mut snapshot, copies } => {
                    if copies {
                        let snapshots = self.node.snapshots()?;
                        let own = self.files.insert(snapshots.begin(None)?);
                        self.spent += snapshots.copy(&snapshot, own).await?;
                        snapshot.clone_from(&own.name);
                    }
                    self.load(&snapshot).await?;
                    chores.clear();
                }
            }
            // A restored guest has no word of its own for being ready, so it is asked for one.
            let console = &mut self.guest.console;
            console.wants_receipts = is_restored;
            if is_restored || !chores.is_empty() {
                console.order(&chores, 0);
                console.finish(&mut self.child).await?;
            }
            console.wants_receipts = self.node.snapshots().is_ok_and(|it| it.swaps);
            Ok(())
        })
        .await
    }

    pub async fn become_a_template(&mut self, snapshot: &Snapshot) -> Result<(), Failure> {
        in_time(self.node, self.boot()).await?;
        self.pause(false).await?;
        let saved = async { self.guest.kind.probe()?.save(&snapshot.name).await };
        saved.await.map_err(during("a snapshot"))
    }

    /// Waits for the end of its command, if it has one, or else of its process. It may be abandoned
    /// and taken up again.
    pub async fn run(&mut self, has_a_command: bool) -> Result<(), Failure> {
        match self.state {
            State::Running if has_a_command => self.guest.finish(&mut self.child).await,
            State::Running | State::Paused => Err(self.guest.watch(&mut self.child).await.into()),
            State::Swapped | State::Destroyed => pending().await,
        }
    }

    /// Leaves the node a snapshot under the sandbox's `id`.
    pub async fn snapshot(&mut self, id: u64) -> Result<(), Failure> {
        let taken = async {
            self.guest.pause(&mut self.child).await?;
            self.save(Some(id)).await?;
            self.guest.resume(&mut self.child).await?;
            if let Some(snapshot) = self.files.take() {
                snapshot.bequeath(self.size, &self.ration)?;
                self.node.snapshots()?.kept.borrow_mut().insert(id, snapshot);
            }
            Ok(())
        };
        taken.await.map_err(during("a snapshot"))
    }

    pub async fn pause(&mut self, swap: bool) -> Result<(), Failure> {
        let paused = async {
            if self.state == State::Running {
                self.guest.pause(&mut self.child).await?;
                self.state = State::Paused;
            }
            if swap && self.state == State::Paused {
                self.save(None).await?;
                self.guest.console.hear(&self.child.drain());
                self.end_the_process().await;
                if let Some(snapshot) = &self.files {
                    self.spent += snapshot.leave_ram().await?;
                }
                self.state = State::Swapped;
            }
            Ok(())
        };
        paused.await.map_err(during("a pause"))
    }

    pub async fn resume(&mut self) -> Result<(), Failure> {
        let resumed = match (self.state, &self.files) {
            (State::Paused, _) => {
                self.state = State::Running;
                self.guest.resume(&mut self.child).await
            }
            (State::Swapped, Some(snapshot)) => self.load(&snapshot.name.clone()).await,
            _ => Ok(()),
        };
        resumed.map_err(during("a resume"))
    }

    /// Gives how its process ended, with its last words.
    pub async fn destroy(&mut self) -> String {
        let how = self.end_the_process().await;
        self.remove_the_files().await;
        self.state = State::Destroyed;
        how
    }

    /// The CPU time that it has cost so far.
    pub fn cpu(&self) -> Span {
        self.spent + self.child.cpu()
    }

    fn launch(&mut self) -> Result<(), Mishap> {
        let (program, kind) = Kind::prepare(self.node, &self.ration.provision.layers, self.size)?;
        let launch = self.node.equipment.launcher.launch(program, self.ration.provision.priority);
        self.spent = self.cpu();
        (self.child, self.guest.kind, self.state) = (Child::new(launch), kind, State::Running);
        Ok(())
    }

    async fn boot(&mut self) -> Result<(), Mishap> {
        self.launch()?;
        self.guest.boot(&mut self.child, self.size).await
    }

    async fn load(&mut self, snapshot: &str) -> Result<(), Mishap> {
        self.launch()?;
        self.guest.kind.probe()?.load(&mut self.child, snapshot).await?;
        self.remove_the_files().await;
        Ok(())
    }

    async fn save(&mut self, parent: Option<u64>) -> Result<(), Mishap> {
        let snapshot = self.files.insert(self.node.snapshots()?.begin(parent)?);
        self.guest.kind.probe()?.save(&snapshot.name).await
    }

    async fn end_the_process(&mut self) -> String {
        let how = self.child.destroy().await;
        self.guest.kind.remove().await;
        how
    }

    async fn remove_the_files(&mut self) {
        if let Some(snapshot) = self.files.take() {
            self.spent += snapshot.remove().await;
        }
    }
}

async fn in_time(
    node: &Shared,
    start: impl Future<Output = Result<(), Mishap>>,
) -> Result<(), Failure> {
    let limit = node.equipment.boot_timeout;
    let late = |_| Failure(Reason::BootTimeout, format!("not ready within {limit:?}"));
    tokio::time::timeout(limit, start).await.map_err(late)?.map_err(|Mishap(why)| {
        Failure(Reason::CreateFailed, why.unwrap_or("it ended before it was ready".into()))
    })
}

fn during(what: &str) -> impl Fn(Mishap) -> Failure {
    move |Mishap(why)| Failure(Reason::Crashed, why.unwrap_or(format!("it ended during {what}")))
}
