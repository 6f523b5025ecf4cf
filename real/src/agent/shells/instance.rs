//! Containers and microVMs behind one set of operations.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use sandtable_container::{Container, Containers, Limits, Spec};
use sandtable_guest::Call;
use sandtable_model::units::{Bytes, Span};
use tokio::net::UnixStream;

use super::Shared;
use super::command::crashed;
use super::roots::Roots;
use super::sandbox::Origin;
use crate::agent::clock::span;
use crate::agent::guest::Failure;
use crate::agent::microvm::{MicroVm, MicroVms};
use crate::agent::requirements::HostResources;
use crate::agent::stopwatch::Reading;
use crate::agent::{host, scratch};
use crate::protocol::{Priority, Reason, Usage};

/// How long an agent waits for an earlier one of the same name to exit.
const HANDOVER: Duration = Duration::from_secs(10);
/// How long a container whose agent has broken off a call may take to end.
const DYING: Duration = Duration::from_millis(500);

/// The sandboxes of a node's folder, which this value has locked.
pub enum Instances {
    Containers(Containers),
    MicroVms(MicroVms, Roots),
}

pub enum Instance {
    Container(Box<Container>),
    MicroVm(Box<MicroVm>),
}

impl Instances {
    pub async fn open(folder: &Path, resources: &Rc<HostResources>) -> io::Result<Self> {
        let began = Instant::now();
        loop {
            let opened = match resources.setup.linux {
                Some(_) => MicroVms::open(folder, resources.clone())
                    .map(|it| Self::MicroVms(it, Roots::default())),
                None => Containers::open(folder).map(Self::Containers),
            };
            match opened {
                Err(it)
                    if it.kind() == io::ErrorKind::ResourceBusy && began.elapsed() < HANDOVER =>
                {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                opened => return opened,
            }
        }
    }

    pub fn folder(&self) -> &Path {
        match self {
            Self::Containers(it) => it.folder(),
            Self::MicroVms(it, _) => it.folder(),
        }
    }

    pub fn are_microvms(&self) -> bool {
        matches!(self, Self::MicroVms(..))
    }

    /// Returns what an earlier agent has left running or paused.
    pub async fn adopt(&self) -> io::Result<Vec<Instance>> {
        Ok(match self {
            Self::Containers(it) => {
                it.adopt().await?.into_iter().map(Box::new).map(Instance::Container).collect()
            }
            Self::MicroVms(it, _) => {
                it.adopt().await?.into_iter().map(Box::new).map(Instance::MicroVm).collect()
            }
        })
    }
}

impl Instance {
    /// Starts a sandbox, and returns when its agent answers.
    pub async fn start(node: &Shared, origin: &Origin) -> io::Result<Self> {
        let containers = match &*node.instances {
            Instances::Containers(containers) => containers,
            Instances::MicroVms(microvms, roots) => {
                return Ok(Self::MicroVm(roots.start(node, microvms, origin).await?.into()));
            }
        };
        let (it, persistence) = (origin.spec.limits, node.resources.setup.persistence.as_ref());
        let (millicores, processes) = (it.millicores, it.processes.unwrap_or(0));
        let limits = Limits { millicores, memory: it.memory.0, processes, disk: it.disk.0 };
        let spec = Spec {
            linger: Duration::from_nanos(persistence.map_or(0, |it| it.linger.0)),
            is_idle: origin.spec.priority == Priority::BestEffort,
            ..Spec::new(scratch::random_name()?, origin.lowers(), limits)
        };
        Ok(Self::Container(node.in_time(containers.create(spec)).await?.into()))
    }

    pub fn note(&self) -> String {
        match self {
            Self::Container(it) => it.note().into(),
            Self::MicroVm(it) => it.note(),
        }
    }

    pub fn set_note(&mut self, note: String) -> io::Result<()> {
        match self {
            Self::Container(it) => it.set_note(note),
            Self::MicroVm(it) => it.set_note(note),
        }
    }

    /// Opens a stream to the agent, for one call. A paused sandbox answers when it is resumed.
    pub async fn connect(&self) -> io::Result<UnixStream> {
        match self {
            Self::Container(it) => it.connect().await,
            Self::MicroVm(it) => it.connect(),
        }
    }

    /// Waits until the sandbox has ended, for whatever reason. It must still be destroyed.
    pub async fn wait(&self) {
        match self {
            Self::Container(it) => it.wait().await,
            Self::MicroVm(it) => it.wait().await,
        }
    }

    /// Returns the most cores that a command can use.
    pub fn cores(&self) -> u16 {
        match self {
            Self::Container(_) => host::cpus().len() as u16,
            Self::MicroVm(it) => it.vcpus(),
        }
    }

    pub fn reading(&self) -> Reading {
        match self {
            Self::Container(it) => Reading {
                cpu: it.usage().map(|it| span(it.cpu)).unwrap_or_default(),
                delay: Span::ZERO,
            },
            Self::MicroVm(it) => it.reading(),
        }
    }

    pub fn usage(&self) -> Option<Usage> {
        match self {
            Self::Container(it) => {
                it.usage().ok().map(|it| Usage { resident: Bytes(it.memory), cpu: span(it.cpu) })
            }
            Self::MicroVm(it) => Some(Usage { resident: it.resident(), cpu: it.reading().cpu }),
        }
    }

    /// Returns how long the node's launcher thread has spent on the sandbox since the last call.
    pub fn take_launch(&mut self) -> Span {
        match self {
            Self::Container(it) => span(it.take_launch()),
            Self::MicroVm(it) => it.take_launch(),
        }
    }

    /// Stops the sandbox. A container keeps its memory, even with `swap`.
    pub async fn pause(&mut self, swap: bool) -> io::Result<()> {
        match self {
            Self::Container(it) => it.freeze().await,
            Self::MicroVm(it) => {
                // To fail the pause would be to lose the sandbox.
                if let Err(why) = it.pause(swap).await? {
                    eprintln!(
                        "warning: a paused microVM keeps its memory, which cannot be saved: {why}"
                    );
                }
                Ok(())
            }
        }
    }

    pub async fn resume(&mut self) -> io::Result<()> {
        match self {
            Self::Container(it) => it.thaw().await,
            Self::MicroVm(it) => it.resume().await,
        }
    }

    /// Saves the sandbox as the new folder `to`: a container's changed files, or a whole microVM.
    pub async fn snapshot(&mut self, to: &Path, origin: &Origin) -> Result<(), Failure> {
        let saved = match self {
            Self::Container(it) => {
                let lowers = if origin.snapshot.is_some() { origin.lowers() } else { Vec::new() };
                it.snapshot(to, &lowers).await
            }
            Self::MicroVm(it) => it.snapshot(to).await.map_err(crashed)?,
        };
        saved.map_err(|error| Failure(Reason::SnapshotFailed, error.to_string()))
    }

    /// Fails if a disk is full, and so is the likely cause of a command's failure.
    pub async fn require_room(&self) -> Result<(), Failure> {
        let (least, why) = match self {
            Self::Container(_) => {
                (64 << 10, "a command failed with its container's disk full; raise its `memory`")
            }
            // The guest sees a full disk of the host only as I/O errors.
            Self::MicroVm(it) if it.lacks_space() => {
                let why = "a command failed while the disk of the host's `tmpdir` was full";
                return Err(Failure(Reason::DiskFull, why.into()));
            }
            Self::MicroVm(_) => (
                1 << 20,
                "a command failed with its sandbox's disk full; raise the host's `scratch`",
            ),
        };
        let usage =
            Call::new(self.connect().await.map_err(crashed)?).usage().await.map_err(crashed)?;
        let is_full = usage.disk_total.saturating_sub(usage.disk_used) < least;
        if is_full { Err(Failure(Reason::DiskFull, why.into())) } else { Ok(()) }
    }

    /// Puts a failure down to memory or to the host's disk, if the host shows that.
    pub async fn diagnose(&self, failure: Failure) -> Failure {
        match self {
            Self::Container(it)
                if it.usage().is_ok_and(|usage| usage.oom_kills > 0)
                    && tokio::time::timeout(DYING, it.wait()).await.is_ok() =>
            {
                let why = "the container reached its limit on memory, and the kernel killed it";
                Failure(Reason::OutOfMemory, why.into())
            }
            Self::MicroVm(it) if failure.0 == Reason::Crashed && it.lacks_space() => Failure(
                Reason::DiskFull,
                "it ended while the disk of the host's `tmpdir` was full".into(),
            ),
            _ => failure,
        }
    }

    /// Ends the sandbox and removes its files. Returns how a microVM's process ended.
    pub async fn destroy(self) -> Option<String> {
        match self {
            Self::MicroVm(mut it) => Some(it.destroy().await),
            Self::Container(it) => {
                if let Err(error) = it.destroy().await {
                    // The remains go when the next agent opens the folder.
                    eprintln!("warning: a container could not be removed: {error}");
                }
                None
            }
        }
    }
}
