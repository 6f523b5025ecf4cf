//! One container, from its start or adoption to its end.
//!
//! Its folder holds a record, the agent's socket and the agent's log. The record is written before
//! anything else is made, and the pid once the agent has answered. So whenever the creator dies, a
//! later process can adopt the container or remove all of it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};
use sandtable_guest::{Call, Keep};
use serde::{Deserialize, Serialize};
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio::sync::{Mutex, watch};

use super::cgroup::{Cgroup, Usage};
use super::launch::{self, Launcher};
use super::spec::Spec;
use super::warden::{self, Warden};
use super::{at, blocking, layers, merge};

const RECORD: &str = "record.json";
const STAGED_RECORD: &str = "record.new";
const PID: &str = "pid";
const SOCKET: &str = "socket";
const LOG: &str = "log";

/// A running container. Dropping this value is like the death of its creator: the container ends
/// after its linger, and the next [`adopt`](crate::Containers::adopt) removes its remains.
pub struct Container {
    record: Record,
    folder: Folder,
    bwrap: Pid,
    /// The sender is dropped when `bwrap` has ended.
    ended: watch::Receiver<()>,
    keep: Keep<UnixStream>,
    /// A frozen container has a warden. Freezing, thawing, copying and destroying take turns here.
    state: Mutex<State>,
    launch: Duration,
}

enum State {
    Running,
    Frozen(Warden),
    Destroyed,
}

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    id: String,
    note: String,
    linger: Duration,
    cgroup: Cgroup,
}

struct Folder {
    path: PathBuf,
    handle: File,
}

impl Container {
    pub fn id(&self) -> &str {
        &self.record.id
    }

    pub fn note(&self) -> &str {
        &self.record.note
    }

    /// Returns how long its start held the event loop, which all starts share. Later calls return zero.
    pub fn take_launch(&mut self) -> Duration {
        std::mem::take(&mut self.launch)
    }

    pub(super) fn launched_in(self, launch: Duration) -> Self {
        Self { launch, ..self }
    }

    /// Replaces the note. If this process dies meanwhile, the record is the old one or the new one.
    pub fn set_note(&mut self, note: String) -> io::Result<()> {
        self.record.note = note;
        let staged = self.folder.path.join(STAGED_RECORD);
        fs::write(&staged, serde_json::to_vec(&self.record)?)?;
        fs::rename(staged, self.folder.path.join(RECORD))
    }

    /// Opens a stream to the agent, for one [`Call`]. A frozen container answers when it is thawed.
    pub async fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(self.folder.socket()).await
    }

    /// Waits until the container has ended, for whatever reason. It must still be destroyed.
    pub async fn wait(&self) {
        let _ = self.ended.clone().changed().await;
    }

    pub fn usage(&self) -> io::Result<Usage> {
        self.record.cgroup.usage()
    }

    pub fn is_frozen(&self) -> bool {
        self.record.cgroup.is_frozen()
    }

    /// Stops every process, the agent too.
    pub async fn freeze(&self) -> io::Result<()> {
        self.freeze_in(&mut *self.state.lock().await).await
    }

    pub async fn thaw(&self) -> io::Result<()> {
        self.thaw_in(&mut *self.state.lock().await).await
    }

    /// Saves the changed and deleted files as the new folder `to`, which can lie on top of this
    /// container's lower layers in another's. A running container is frozen meanwhile, and stays
    /// so if the call is cancelled. The files are the sandbox's, so keep `to` in a private folder.
    ///
    /// If those layers are given as `lowers`, `to` takes the place of the top one.
    pub async fn snapshot(&self, to: &Path, lowers: &[PathBuf]) -> io::Result<()> {
        let mut state = self.state.lock().await;
        let was_running = matches!(*state, State::Running);
        self.freeze_in(&mut state).await?;
        let copied = match self.record.cgroup.holds(self.bwrap) {
            true => layers::copy(&launch::upper_layer(self.bwrap), to).await,
            false => Err(has_ended()),
        };
        if was_running {
            self.thaw_in(&mut state).await?;
        }
        drop(state);
        copied?;
        let (lowers, to) = (lowers.to_vec(), to.to_owned());
        blocking(move || merge::replace_top(&lowers, &to)).await
    }

    /// Kills the container, and removes its cgroup and files. A second call does nothing.
    pub async fn destroy(&self) -> io::Result<()> {
        let mut state = self.state.lock().await;
        if matches!(*state, State::Destroyed) {
            return Ok(());
        }
        let (cgroup, folder) = (self.record.cgroup.clone(), self.folder.path.clone());
        blocking(move || remove(&folder, Some(&cgroup))).await?;
        state.change_to(State::Destroyed).await;
        self.wait().await;
        Ok(())
    }

    /// Starts a container in a new folder, and waits for its agent. A failure leaves nothing.
    pub(super) async fn start(
        launcher: Arc<Launcher>,
        spec: Spec,
        path: PathBuf,
        cgroup: Cgroup,
    ) -> io::Result<Self> {
        spec.lowers.iter().try_for_each(|lower| layers::verify(lower))?;
        fs::create_dir(&path).map_err(at(&path))?;
        let (id, note, linger) = (spec.id.clone(), spec.note.clone(), spec.linger);
        let record = Record { id, note, linger, cgroup: cgroup.clone() };
        let started = async {
            let folder = Folder::open(&path)?;
            fs::write(path.join(RECORD), serde_json::to_vec(&record)?)?;
            let listener = UnixListener::bind(folder.socket())?;
            // The request waits in the socket, so the agent learns its linger even if we die.
            let keep = folder.keep(linger).await?;
            let (cgroup, log) = (cgroup.clone(), File::create(path.join(LOG))?);
            let spawn = move || launcher.spawn(&spec, cgroup.make(&spec)?, listener.into(), log);
            let bwrap = blocking(spawn).await?;
            let ended = watch_exit(bwrap)?;
            let mut container = Self::running(record, folder, bwrap, ended, keep);
            if container.keep.ready().await.is_err() {
                let log = fs::read_to_string(path.join(LOG))?;
                let why = log.lines().next().unwrap_or("it was killed, perhaps for lack of memory");
                return Err(io::Error::other(format!("the container did not start: {why}")));
            }
            fs::write(path.join(PID), bwrap.as_raw_pid().to_string())?;
            Ok(container)
        };
        let started = started.await;
        if started.is_err() {
            blocking(move || remove(&path, Some(&cgroup))).await?;
        }
        started
    }

    /// Takes over the container of a folder, or removes its remains if it is dead.
    pub(super) async fn adopt(path: PathBuf) -> io::Result<Option<Self>> {
        let text = fs::read(path.join(RECORD)).unwrap_or_default();
        let record: Option<Record> = serde_json::from_slice(&text).ok();
        let cgroup = record.as_ref().map(|it| it.cgroup.clone());
        cgroup.iter().for_each(|cgroup| warden::dismiss_recorded(&path, cgroup));
        let pid = fs::read_to_string(path.join(PID)).ok();
        let pid = pid.and_then(|pid| Pid::from_raw(pid.parse::<i32>().ok()?.max(0)));
        if let Some((record, bwrap)) = record.zip(pid).filter(|it| it.0.cgroup.holds(it.1)) {
            match Self::resume(record, &path, bwrap).await {
                Ok(container) => return Ok(Some(container)),
                // A live container is not removed because this process is short of something.
                Err(error) if !is_gone(&error) => return Err(at(&path)(error)),
                Err(_) => {}
            }
        }
        blocking(move || remove(&path, cgroup.as_ref()).map(|()| None)).await
    }

    async fn resume(record: Record, path: &Path, bwrap: Pid) -> io::Result<Self> {
        let ended = watch_exit(bwrap)?;
        let folder = Folder::open(path)?;
        let keep = folder.keep(record.linger).await?;
        let container = Self::running(record, folder, bwrap, ended, keep);
        if container.is_frozen() {
            container.freeze().await?;
        }
        Ok(container)
    }

    fn running(
        record: Record,
        folder: Folder,
        bwrap: Pid,
        ended: watch::Receiver<()>,
        keep: Keep<UnixStream>,
    ) -> Self {
        let state = Mutex::new(State::Running);
        Self { record, folder, bwrap, ended, keep, state, launch: Duration::ZERO }
    }

    async fn freeze_in(&self, state: &mut State) -> io::Result<()> {
        let Record { cgroup, linger, .. } = self.record.clone();
        match state {
            State::Running => {
                *state = State::Frozen(Warden::post(&self.folder.path, &cgroup, linger)?)
            }
            State::Frozen(_) => {}
            State::Destroyed => return Err(has_ended()),
        }
        let frozen = blocking(move || cgroup.freeze()).await;
        if frozen.is_err() {
            state.change_to(State::Running).await;
        }
        frozen
    }

    async fn thaw_in(&self, state: &mut State) -> io::Result<()> {
        self.record.cgroup.thaw()?;
        state.change_to(State::Running).await;
        Ok(())
    }
}

impl State {
    async fn change_to(&mut self, next: Self) {
        if let Self::Frozen(warden) = std::mem::replace(self, next) {
            warden.dismiss().await;
        }
    }
}

impl Folder {
    fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), handle: File::open(path)? })
    }

    /// A socket's address holds 107 bytes, so it goes through the folder's descriptor.
    fn socket(&self) -> String {
        format!("/proc/self/fd/{}/{SOCKET}", self.handle.as_raw_fd())
    }

    async fn keep(&self, linger: Duration) -> io::Result<Keep<UnixStream>> {
        let keep = Call::new(UnixStream::connect(self.socket()).await?).keep(linger).await;
        keep.map_err(|error| io::Error::new(io::ErrorKind::ConnectionRefused, error))
    }
}

/// Returns a channel that closes when the process has ended and, if it is our child, been reaped.
#[allow(unsafe_code)]
fn watch_exit(process: Pid) -> io::Result<watch::Receiver<()>> {
    // SAFETY: the descriptor is owned, so it stays open while it is registered.
    let pidfd = unsafe { AsyncFd::register(pidfd_open(process, PidfdFlags::empty())?) }?;
    let (sender, ended) = watch::channel(());
    tokio::spawn(async move {
        let _ = pidfd.readable().await;
        let _ = waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED | WaitIdOptions::NOHANG);
        drop(sender);
    });
    Ok(ended)
}

/// Removes a container. The folder goes last, since it leads to the cgroup, and only the files
/// that a container's folder has go with it.
fn remove(folder: &Path, cgroup: Option<&Cgroup>) -> io::Result<()> {
    cgroup.map_or(Ok(()), Cgroup::remove)?;
    for file in [PID, SOCKET, LOG, warden::PID_FILE, STAGED_RECORD, RECORD] {
        let _ = fs::remove_file(folder.join(file));
    }
    match fs::remove_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.map_err(at(folder)),
    }
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound)
        || error.raw_os_error() == Some(libc::ESRCH)
}

fn has_ended() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the container has ended")
}
