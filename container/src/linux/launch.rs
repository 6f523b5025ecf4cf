//! Starts `bwrap` with the agent inside.
//!
//! `bwrap` cannot bound the upper layer of an overlay. So its process first takes a mount namespace
//! of its own, and mounts a tmpfs of the disk's size there. No mount ever appears on the host, and
//! the files vanish with the process. The lower layers are bound into the same tmpfs, which hides
//! their paths from the container and lets an unprivileged `bwrap` reach those of root.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::fs::{MemfdFlags, Mode, SealFlags};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::process::{Gid, Pid, Uid, WaitOptions, geteuid, waitpid};
use rustix::thread::{self, CpuSet, UnshareFlags};

use super::cgroup::Entrance;
use super::layers::{OwnNamespace, owner};
use super::seccomp;
use super::spec::Spec;

/// The tmpfs covers `/sys`, which every host has, `bwrap` does not need, and no layer lies beneath.
const DISK: &CStr = c"/sys";
const UPPER: &CStr = c"/sys/upper";
const WORK: &CStr = c"/sys/work";
const SHARED_MEMORY: &CStr = c"/sys/shm";
/// The disk has an inode for so many bytes, which bounds the kernel's memory for empty files.
const BYTES_PER_INODE: u64 = 8 << 10;

const ISOLATION: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup \
    --unshare-net --hostname sandbox --uid 0 --gid 0 --as-pid-1 --new-session --chdir /";
/// The agent's capabilities, which count only in the container's namespaces. It needs them to read
/// any file, to map root into a user's namespace, to set the host name, and to open low ports.
const CAPABILITIES: &str = "--cap-add CAP_DAC_OVERRIDE --cap-add CAP_SETFCAP --cap-add CAP_SYS_ADMIN --cap-add CAP_NET_ADMIN";
const MOUNTS: &str = "--overlay /sys/upper /sys/work / --proc /proc --dev /dev \
    --bind /sys/shm /dev/shm --remount-ro /dev";

pub struct Launcher {
    bwrap: PathBuf,
    agent: File,
    command_filter: File,
}

impl Launcher {
    pub fn new(bwrap: PathBuf, agent: &[u8]) -> io::Result<Self> {
        Ok(Self { bwrap, agent: sealed(agent)?, command_filter: sealed(&seccomp::for_commands())? })
    }

    /// Returns the pid of `bwrap`, which lives as long as the agent. The caller reaps it.
    pub fn spawn(
        &self,
        spec: &Spec,
        cgroup: Entrance,
        listener: OwnedFd,
        log: File,
    ) -> io::Result<Pid> {
        let mut command = Command::new(&self.bwrap);
        command.env_clear().current_dir("/").stdin(listener).stdout(Stdio::null()).stderr(log);
        command.args([ISOLATION, CAPABILITIES].into_iter().flat_map(str::split_whitespace));
        let mut lowers = Vec::new();
        for (index, lower) in spec.lowers.iter().enumerate() {
            // An overlay refuses the same layer twice, and the upper copy hides the lower anyway.
            if !spec.lowers[index + 1..].contains(lower) {
                let place = format!("/sys/{index}");
                command.args(["--overlay-src", &place]);
                let lower = CString::new(std::path::absolute(lower)?.as_os_str().as_bytes())?;
                lowers.push((lower, CString::new(place)?));
            }
        }
        command.args(MOUNTS.split_whitespace());
        if Path::new("/proc/keys").exists() {
            // This file would list the keys of the host's user.
            command.args(["--dev-bind", "/dev/null", "/proc/keys"]);
        }
        let files = [
            sealed(&seccomp::for_container())?,
            self.agent.try_clone()?,
            self.command_filter.try_clone()?,
        ];
        let [filter, agent, command_filter] = files.each_ref().map(|it| it.as_raw_fd().to_string());
        command.args(["--seccomp", &filter, "--argv0", "sandtable-agent"]);
        command.args([&format!("/proc/self/fd/{agent}"), "container", &command_filter]);
        command.arg(spec.limits.processes.to_string());

        let size = spec.limits.disk_size();
        let inodes = size / BYTES_PER_INODE + 64 + lowers.len() as u64;
        let (mut reports, report) = io::pipe()?;
        let is_replaced = cgroup.unified.is_some();
        let preparation = Preparation {
            cgroup,
            report,
            cpu_set: (!spec.cpu_set.is_empty()).then(|| cpu_set(&spec.cpu_set)).transpose()?,
            is_idle: spec.is_idle,
            namespace: (!geteuid().is_root()).then(OwnNamespace::new),
            disk_options: CString::new(format!("size={size},nr_inodes={inodes},mode=755"))?,
            lowers,
            files,
        };
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(move || preparation.run()) };
        let child = command.spawn().map(|child| Pid::from_child(&child));
        drop(command);
        let mut sibling = [0; 4];
        if !is_replaced || reports.read_exact(&mut sibling).is_err() {
            return child;
        }
        let sibling =
            Pid::from_raw(i32::from_ne_bytes(sibling)).ok_or(io::ErrorKind::InvalidData)?;
        // The child has exited, and `spawn` has reaped it only if its sibling failed.
        waitpid(Some(*child.as_ref().unwrap_or(&sibling)), WaitOptions::empty())?;
        child.map(|_| sibling)
    }
}

/// Returns where the host sees the files that the container of this `bwrap` has changed.
pub fn upper_layer(bwrap: Pid) -> PathBuf {
    format!("/proc/{}/root{}", bwrap.as_raw_pid(), UPPER.to_string_lossy()).into()
}

/// What the child does between `fork` and `exec`, where it must not allocate.
struct Preparation {
    cgroup: Entrance,
    report: PipeWriter,
    cpu_set: Option<CpuSet>,
    is_idle: bool,
    /// Only root can mount without a user namespace, and only root must change its id.
    namespace: Option<OwnNamespace>,
    disk_options: CString,
    lowers: Vec<(CString, CString)>,
    files: [File; 3],
}

impl Preparation {
    fn run(&self) -> io::Result<()> {
        self.cgroup.unified.iter().try_for_each(|cgroup| self.continue_in(cgroup))?;
        self.cgroup.tasks.iter().try_for_each(|mut file| file.write_all(b"0"))?;
        rustix::process::setsid()?;
        rustix::process::umask(Mode::empty());
        self.schedule()?;
        self.files.iter().try_for_each(|file| fcntl_setfd(file, FdFlags::empty()))?;

        self.namespace.iter().try_for_each(OwnNamespace::enter)?;
        // SAFETY: the descriptor table is not unshared.
        unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        mount(c"tmpfs", DISK, c"tmpfs", MountFlags::NOSUID, self.disk_options.as_c_str())?;
        for (lower, place) in &self.lowers {
            rustix::fs::mkdir(place, Mode::RWXU)?;
            mount_bind(lower, place)?;
        }
        let (uid, gid) = owner();
        let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
        for (folder, mode) in [(UPPER, 0o755), (WORK, 0o700), (SHARED_MEMORY, 0o1777)] {
            rustix::fs::mkdir(folder, Mode::from_raw_mode(mode))?;
            rustix::fs::chown(folder, Some(uid), Some(gid))?;
        }
        if self.namespace.is_none() {
            thread::set_thread_groups(&[])?;
            thread::set_thread_res_gid(gid, gid, gid)?;
            thread::set_thread_res_uid(uid, uid, uid)?;
        }
        Ok(())
    }

    /// Forks a sibling into the cgroup, which returns from here. The caller reports its pid and exits.
    fn continue_in(&self, cgroup: &File) -> io::Result<()> {
        const CLONE_INTO_CGROUP: u64 = 1 << 33;
        // This is `struct clone_args`, which starts with the flags and ends with the cgroup.
        let mut arguments = [0u64; 11];
        arguments[0] = CLONE_INTO_CGROUP | libc::CLONE_PARENT as u64;
        arguments[10] = cgroup.as_raw_fd() as u64;
        // SAFETY: this is a plain fork of a process with one thread, which shares no memory.
        match unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) } {
            ..0 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            sibling => {
                let _ = (&self.report).write_all(&(sibling as i32).to_ne_bytes());
                // SAFETY: it runs none of the parent's exit handlers.
                unsafe { libc::_exit(0) }
            }
        }
    }

    fn schedule(&self) -> io::Result<()> {
        self.cpu_set.iter().try_for_each(|set| thread::sched_setaffinity(None, set))?;
        // SAFETY: the kernel reads one integer, the priority. musl's wrapper does not make the call.
        let set =
            || unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_IDLE, &0) };
        if self.is_idle && set() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

fn cpu_set(cpus: &[usize]) -> io::Result<CpuSet> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        if cpu >= CpuSet::MAX_CPU {
            return Err(io::Error::other(format!("there is no CPU {cpu}")));
        }
        set.set(cpu);
    }
    Ok(set)
}

/// Returns a file in memory that nobody can change.
fn sealed(bytes: &[u8]) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(rustix::fs::memfd_create(c"sandtable", flags)?);
    file.write_all(bytes)?;
    file.rewind()?;
    let seals = SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL;
    rustix::fs::fcntl_add_seals(&file, seals)?;
    Ok(file)
}
