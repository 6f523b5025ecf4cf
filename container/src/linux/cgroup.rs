//! One container's cgroup, of version 1 or 2: its limits, its counters, its freezer and its end.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use sandtable_host::cgroup::number;
use serde::{Deserialize, Serialize};

use super::at;
use super::spec::Spec;
use crate::CPU_PERIOD;

/// Each of our cgroups is named by this prefix, its creator's process id and a unique ending.
const PREFIX: &str = "sandtable-container-";
/// The threads that the agent may start, one for each call, when commands have taken all theirs.
const AGENT_THREADS: u64 = 512;
/// How long the kernel may take to freeze or end a container's processes.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub cpu: Duration,
    /// The working set in bytes: all that is charged, with written files, less inactive page cache.
    pub memory: u64,
    /// How many of its processes the kernel has killed for lack of memory.
    pub oom_kills: u64,
}

/// A cgroup's folder for each controller. In version 2 they are all the same.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cgroup {
    cpu: Folder,
    memory: Folder,
    pids: Folder,
    cpuacct: Folder,
    freezer: Folder,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Folder {
    pub path: PathBuf,
    pub is_unified: bool,
}

/// The ways into a cgroup that avoid `cgroup.procs`, where a write waits milliseconds for a lock on
/// all the host's forks.
pub struct Entrance {
    /// The folder in version 2, into which a process can be forked.
    pub unified: Option<File>,
    /// The files in version 1 to which a thread writes `0` to move itself.
    pub tasks: Vec<File>,
}

impl Cgroup {
    pub fn by_controller(find: impl Fn(&str) -> io::Result<PathBuf>) -> io::Result<Self> {
        let folder = |controller| {
            let is_unified = |path: &Path| path.join("cgroup.controllers").exists();
            find(controller).map(|path| Folder { is_unified: is_unified(&path), path })
        };
        Ok(Self {
            cpu: folder("cpu")?,
            memory: folder("memory")?,
            pids: folder("pids")?,
            cpuacct: folder("cpuacct")?,
            freezer: folder("freezer")?,
        })
    }

    /// Names a child, without making it.
    pub fn child(&self) -> Self {
        static NAMED: AtomicU64 = AtomicU64::new(0);
        let number = NAMED.fetch_add(1, Ordering::Relaxed);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let name = format!("{PREFIX}{}-{time:x}-{number}", std::process::id());
        let mut child = self.clone();
        let Self { cpu, memory, pids, cpuacct, freezer } = &mut child;
        [cpu, memory, pids, cpuacct, freezer].into_iter().for_each(|it| it.path.push(&name));
        child
    }

    /// Removes the children whose creator is dead, with theirs. The kernel keeps any with a process.
    pub fn sweep(&self) {
        for entry in self.folders().iter().flat_map(|it| it.path.read_dir()).flatten().flatten() {
            let name = entry.file_name();
            let creator = name.to_str().and_then(|it| it.strip_prefix(PREFIX)?.split_once('-'));
            if creator.is_some_and(|(pid, _)| !Path::new("/proc").join(pid).exists()) {
                let own = entry.path().read_dir().into_iter().flatten().flatten();
                own.chain([entry]).for_each(|it| _ = fs::remove_dir(it.path()));
            }
        }
    }

    /// Makes a cgroup that holds no process, and whose children have the limits.
    pub fn make_parent(&self) -> io::Result<()> {
        self.make_folders()?;
        let mut unified = self.limited().into_iter().filter(|(_, folder)| folder.is_unified);
        unified.try_for_each(|(name, it)| it.write("cgroup.subtree_control", format!("+{name}")))
    }

    /// Removes the cgroup, unless it has a process or a child.
    pub fn remove_if_empty(&self) {
        self.folders().iter().for_each(|it| _ = fs::remove_dir(&it.path));
    }

    /// Returns the controllers that limit a container, by name.
    pub fn limited(&self) -> [(&str, &Folder); 3] {
        [("cpu", &self.cpu), ("memory", &self.memory), ("pids", &self.pids)]
    }

    /// Makes the cgroup, and returns the way into it.
    pub fn make(&self, Spec { limits, is_idle, .. }: &Spec) -> io::Result<Entrance> {
        self.make_folders()?;
        let Self { cpu, memory, pids, .. } = self;
        memory.write(memory.pick("memory.limit_in_bytes", "memory.max"), limits.memory)?;
        let (swap, bytes) =
            memory.pick(("memory.memsw.limit_in_bytes", limits.memory), ("memory.swap.max", 0));
        if memory.path.join(swap).exists() {
            memory.write(swap, bytes)?;
        } else if !memory.is_unified {
            memory.write("memory.swappiness", 0)?;
        }
        pids.write("pids.max", u64::from(limits.processes) + AGENT_THREADS)?;
        if let Some(millicores) = limits.millicores {
            // Linux takes no quota under a millisecond.
            let quota = ((CPU_PERIOD * millicores / 1000).as_micros() as u64).max(1000);
            match cpu.write(cpu.pick("cpu.cfs_quota_us", "cpu.max"), quota) {
                // Version 1 refuses a quota above an ancestor's, which then is the one that holds.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput && !cpu.is_unified => {}
                written => written?,
            }
        }
        if *is_idle {
            cpu.write("cpu.idle", 1)?;
        }
        let mut entrance = Entrance { unified: None, tasks: Vec::new() };
        for Folder { path, is_unified } in self.folders() {
            if *is_unified {
                entrance.unified = Some(File::open(path).map_err(at(path))?);
            } else {
                entrance.tasks.push(File::create(path.join("tasks")).map_err(at(path))?);
            }
        }
        Ok(entrance)
    }

    pub fn usage(&self) -> io::Result<Usage> {
        let Self { cpuacct, memory, .. } = self;
        let read = || {
            let cpu = match cpuacct.is_unified {
                true => Duration::from_micros(cpuacct.statistic("cpu.stat", "usage_usec")?),
                false => Duration::from_nanos(number(&cpuacct.path, "cpuacct.usage")?),
            };
            let all = number(&memory.path, memory.pick("memory.usage_in_bytes", "memory.current"))?;
            let inactive = memory.statistic("memory.stat", "inactive_file")?;
            let events = memory.pick("memory.oom_control", "memory.events");
            let oom_kills = memory.statistic(events, "oom_kill")?;
            Some(Usage { cpu, memory: all.saturating_sub(inactive), oom_kills })
        };
        read().ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "the container has no cgroup"))
    }

    /// Returns the file that lists the processes.
    pub fn members(&self) -> PathBuf {
        self.freezer.path.join("cgroup.procs")
    }

    pub fn holds(&self, pid: Pid) -> bool {
        processes(&self.freezer.path).contains(&pid.as_raw_pid())
    }

    /// Returns the freezer's file, and the word that freezes or thaws.
    pub fn switch(&self, is_frozen: bool) -> (PathBuf, &'static str) {
        let (file, words) = self
            .freezer
            .pick(("freezer.state", ["THAWED", "FROZEN"]), ("cgroup.freeze", ["0", "1"]));
        (self.freezer.path.join(file), words[usize::from(is_frozen)])
    }

    /// Blocks until every process has stopped. If they do not, they are thawed.
    pub fn freeze(&self) -> io::Result<()> {
        let (file, word) = self.switch(true);
        let frozen = retry("freeze", || {
            // Version 1 tries again at each write to stop the processes that it has missed.
            fs::write(&file, word).map_err(at(&file))?;
            Ok(match self.freezer.is_unified {
                true => self.freezer.statistic("cgroup.events", "frozen") == Some(1),
                false => fs::read_to_string(&file)?.trim() == word,
            })
        });
        frozen.inspect_err(|_| drop(self.thaw()))
    }

    pub fn thaw(&self) -> io::Result<()> {
        let (file, word) = self.switch(false);
        fs::write(&file, word).map_err(at(&file))
    }

    /// Returns whether the cgroup has been told to freeze.
    pub fn is_frozen(&self) -> bool {
        let (file, thawed) = self.switch(false);
        fs::read_to_string(file).is_ok_and(|state| state.trim() != thawed)
    }

    /// Kills every process, and blocks until the cgroup is gone.
    pub fn remove(&self) -> io::Result<()> {
        retry("end", || {
            for pid in processes(&self.freezer.path).into_iter().filter_map(Pid::from_raw) {
                let _ = kill_process(pid, Signal::KILL);
            }
            // In version 1 a frozen process dies only when it is thawed.
            let _ = self.thaw();
            for Folder { path, .. } in self.folders() {
                match fs::remove_dir(path) {
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => return Ok(false),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    removed => removed.map_err(at(path))?,
                }
            }
            Ok(true)
        })
    }

    fn make_folders(&self) -> io::Result<()> {
        self.folders().iter().try_for_each(|it| fs::create_dir(&it.path).map_err(at(&it.path)))
    }

    fn folders(&self) -> BTreeSet<&Folder> {
        [&self.cpu, &self.memory, &self.pids, &self.cpuacct, &self.freezer].into()
    }
}

impl Folder {
    fn pick<T>(&self, version_1: T, version_2: T) -> T {
        if self.is_unified { version_2 } else { version_1 }
    }

    fn write(&self, file: &str, value: impl ToString) -> io::Result<()> {
        let file = self.path.join(file);
        fs::write(&file, value.to_string()).map_err(at(&file))
    }

    fn statistic(&self, file: &str, name: &str) -> Option<u64> {
        let text = fs::read_to_string(self.path.join(file)).ok()?;
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }
}

pub fn processes(folder: &Path) -> Vec<i32> {
    let text = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    text.lines().filter_map(|pid| pid.parse().ok()).collect()
}

/// Repeats `attempt`, ever more slowly, until it says that the processes have done as told.
fn retry(verb: &str, mut attempt: impl FnMut() -> io::Result<bool>) -> io::Result<()> {
    let start = Instant::now();
    while !attempt()? {
        if start.elapsed() > PATIENCE {
            let message = format!("the container's processes did not {verb} in {PATIENCE:?}");
            return Err(io::Error::new(io::ErrorKind::TimedOut, message));
        }
        std::thread::sleep(Duration::from_micros(200) + start.elapsed() / 8);
    }
    Ok(())
}
