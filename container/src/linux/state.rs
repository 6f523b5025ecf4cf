//! The state folder, which has a folder for each container and belongs to one process at a time.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandtable_guest::{Call, Command, ErrorKind};

use super::cgroup::Cgroup;
use super::container::Container;
use super::launch::Launcher;
use super::spec::{Limits, Spec};
use super::{at, layers, requirements};
use crate::Lack;

/// The ending of a container's folder. Whatever else is in the state folder is left alone.
const EXTENSION: &str = "container";
/// The least memory that holds `bwrap`, the agent and a small command.
const MIN_MEMORY: u64 = 8 << 20;

/// Returns what keeps containers from running here. If nothing seems to, it starts one to be sure.
///
/// Like [`Containers::open`], on cgroups of version 2 it moves this process to a child of its cgroup.
pub async fn check() -> Vec<Lack> {
    match requirements::find() {
        Ok(_) => trial().await.err().iter().map(requirements::explain).collect(),
        Err(lacks) => lacks,
    }
}

pub struct Containers {
    folder: PathBuf,
    launcher: Arc<Launcher>,
    own: Cgroup,
    /// The containers' cgroups are all in this one, so that together they weigh as much as one
    /// program. Each would otherwise weigh as much as whatever starts, serves and stops them.
    parent: Cgroup,
    _lock: File,
}

impl Containers {
    /// Makes or opens a state folder, and fails while another process has it. [`check`] gives a
    /// fuller account of an unfit host.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let host = requirements::find().map_err(|lacks| {
            io::Error::other(lacks.iter().map(Lack::to_string).collect::<Vec<_>>().join("\n"))
        })?;
        let folder = std::path::absolute(folder)?;
        let lock = lock(&folder).map_err(at(&folder))?;
        host.cgroup.sweep();
        let launcher = Arc::new(Launcher::new(host.bwrap, host.agent)?);
        let parent = host.cgroup.child();
        let containers = Self { folder, launcher, own: host.cgroup, parent, _lock: lock };
        containers.parent.make_parent().map(|()| containers)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Returns the containers that an earlier process left running or frozen, by id, and removes
    /// the remains of dead ones. Call it once, before the first [`create`](Self::create).
    pub async fn adopt(&self) -> io::Result<Vec<Container>> {
        let mut adopted = Vec::new();
        for entry in self.folder.read_dir().map_err(at(&self.folder))? {
            let path = entry?.path();
            if path.extension().is_some_and(|it| it == EXTENSION) {
                adopted.extend(Container::adopt(path).await?);
            }
        }
        adopted.sort_by(|a, b| a.id().cmp(b.id()));
        Ok(adopted)
    }

    /// Starts a container, and returns when its agent answers. If the call is cancelled, the
    /// container is destroyed.
    pub async fn create(&self, spec: Spec) -> io::Result<Container> {
        validate(&spec).map_err(|why| io::Error::new(io::ErrorKind::InvalidInput, why))?;
        let folder = self.folder.join(&spec.id).with_extension(EXTENSION);
        let start = Container::start(self.launcher.clone(), spec, folder, self.parent.child());
        let (sender, started) = tokio::sync::oneshot::channel();
        tokio::spawn(async {
            let (started, launch) = timed(start).await;
            if let Err(Ok(unwanted)) = sender.send(started.map(|it| it.launched_in(launch))) {
                let _ = unwanted.destroy().await;
            }
        });
        started.await.map_err(io::Error::other)?
    }
}

impl Drop for Containers {
    fn drop(&mut self) {
        self.parent.remove_if_empty();
        // The parent of adopted containers may be empty by now.
        self.own.sweep();
    }
}

/// Also returns for how long the work has kept its thread from any other.
async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let (mut work, mut busy) = (std::pin::pin!(work), Duration::ZERO);
    let result = std::future::poll_fn(|context| {
        let (began, polled) = (Instant::now(), work.as_mut().poll(context));
        busy += began.elapsed();
        polled
    });
    (result.await, busy)
}

fn validate(Spec { id, lowers, limits, .. }: &Spec) -> Result<(), String> {
    if id.is_empty() || !id.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it)) {
        Err(format!("a container's id has only letters, digits, `-` and `_`, unlike `{id}`"))
    } else if lowers.is_empty() {
        Err("a container needs a layer".into())
    } else if limits.memory < MIN_MEMORY {
        Err(format!("a container needs at least {} MiB of memory", MIN_MEMORY >> 20))
    } else if limits.disk == 0 || limits.processes == 0 {
        Err("a container needs some disk and some processes".into())
    } else {
        Ok(())
    }
}

/// Makes or opens a state folder, and locks it. Whoever can reach a socket in it commands that
/// sandbox, so the folder is private.
pub fn lock(folder: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let handle = File::open(folder)?;
    if handle.metadata()?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other("the folder belongs to another user"));
    }
    handle.set_permissions(PermissionsExt::from_mode(0o700))?;
    handle.try_lock().map_err(|error| match error {
        fs::TryLockError::WouldBlock => {
            io::Error::new(io::ErrorKind::ResourceBusy, "another process keeps its sandboxes here")
        }
        fs::TryLockError::Error(error) => error,
    })?;
    Ok(handle)
}

/// Starts an empty container, and takes a command as far as its missing program.
async fn trial() -> io::Result<()> {
    let (state, layer) = (tempfile::tempdir()?, tempfile::tempdir()?);
    layers::hand_over(layer.path())?;
    let limits = Limits { millicores: Some(1000), memory: 64 << 20, processes: 16, disk: 1 << 20 };
    let spec = Spec::new("trial", vec![layer.path().into()], limits);
    let containers = Containers::open(state.path())?;
    let container = containers.create(spec).await?;
    let command = Command { argv: vec!["/missing".into()], ..Command::default() };
    let tried = async {
        match Call::new(container.connect().await?).start(command).await {
            Err(error) if error.kind != ErrorKind::NotFound => Err(io::Error::other(error)),
            _ => Ok(()),
        }
    };
    tried.await.and(container.destroy().await)
}
