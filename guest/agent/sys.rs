//! The system calls that `std` lacks. Their numbers and layouts hold for x86-64 and AArch64.
//!
//! Every `unsafe` block here passes only pointers to live values of the size that the call expects,
//! and takes ownership only of a descriptor that the call has just made.

use std::ffi::{CString, c_char};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::ptr::null_mut;
use std::time::Duration;

use crate::messages::{PtySize, Status, Usage};

pub const READ: i32 = 0;
/// `O_WRONLY | O_CREAT | O_TRUNC`.
pub const REPLACE: i32 = 0o1101;
/// `O_WRONLY | O_CREAT | O_APPEND`.
pub const APPEND: i32 = 0o2101;
const O_NOCTTY: i32 = 0o400;
const O_NONBLOCK: i32 = 0o4000;
const O_CLOEXEC: i32 = 0o2000000;
const AF_VSOCK: i32 = 40;
const HOST_CID: u32 = 2;
const WNOHANG: i32 = 1;
const CLONE_NEWUSER: i32 = 0x1000_0000;

#[repr(C)]
struct PollFd(i32, i16, i16);

mod c {
    use super::{PollFd, c_char};

    unsafe extern "C" {
        pub fn accept4(socket: i32, address: *mut u8, length: *mut u32, flags: i32) -> i32;
        pub fn bind(socket: i32, address: *const [u32; 4], length: u32) -> i32;
        pub safe fn clock_gettime(clock: i32, time: &mut [u64; 2]) -> i32;
        pub safe fn dup2(from: i32, to: i32) -> i32;
        pub safe fn getrlimit(resource: i32, limits: &mut [u64; 2]) -> i32;
        pub fn getxattr(
            path: *const c_char,
            name: *const c_char,
            to: *mut u8,
            size: usize,
        ) -> isize;
        pub fn inotify_add_watch(inotify: i32, path: *const c_char, mask: u32) -> i32;
        pub safe fn inotify_init1(flags: i32) -> i32;
        pub fn ioctl(file: i32, request: u64, ...) -> i32;
        pub safe fn kill(pid: i32, signal: i32) -> i32;
        pub safe fn listen(socket: i32, backlog: i32) -> i32;
        pub fn listxattr(path: *const c_char, to: *mut u8, size: usize) -> isize;
        pub fn open(path: *const c_char, flags: i32, ...) -> i32;
        pub fn poll(files: *mut PollFd, count: u64, milliseconds: i32) -> i32;
        pub fn prctl(option: i32, ...) -> i32;
        pub fn removexattr(path: *const c_char, name: *const c_char) -> i32;
        pub safe fn setgid(gid: u32) -> i32;
        pub fn setgroups(count: usize, groups: *const u32) -> i32;
        pub fn sethostname(name: *const u8, length: usize) -> i32;
        pub safe fn setns(namespace: i32, kind: i32) -> i32;
        pub safe fn setrlimit(resource: i32, limits: &[u64; 2]) -> i32;
        pub safe fn setsid() -> i32;
        pub safe fn setuid(uid: u32) -> i32;
        pub fn setxattr(
            path: *const c_char,
            name: *const c_char,
            value: *const u8,
            size: usize,
            flags: i32,
        ) -> i32;
        pub safe fn shutdown(socket: i32, how: i32) -> i32;
        pub fn signal(signal: i32, handler: usize) -> usize;
        pub safe fn sigprocmask(how: i32, set: &[u64; 16], old: Option<&mut [u64; 16]>) -> i32;
        pub safe fn socket(family: i32, kind: i32, protocol: i32) -> i32;
        pub fn statfs(path: *const c_char, to: &mut [u64; 15]) -> i32;
        pub fn syscall(number: i64, ...) -> i64;
        pub safe fn umask(mask: u32) -> u32;
        pub safe fn unshare(flags: i32) -> i32;
        pub safe fn wait4(pid: i32, status: &mut i32, flags: i32, usage: &mut [u64; 18]) -> i32;
        pub safe fn waitid(kind: i32, id: u32, info: &mut [u64; 16], flags: i32) -> i32;
    }
}

/// Resets what commands would inherit from whoever started the agent, such as the signals that
/// `nohup` ignores, and keeps processes of the agent's own id from tracing it.
pub fn become_init() -> io::Result<()> {
    const PR_SET_DUMPABLE: i32 = 4;
    const RLIMIT_NOFILE: i32 = 7;
    const SIGPIPE: i32 = 13;
    const SIG_SETMASK: i32 = 2;
    c::umask(0o022);
    for signal in (1..=64).filter(|signal| *signal != SIGPIPE) {
        unsafe { c::signal(signal, 0) };
    }
    check(c::sigprocmask(SIG_SETMASK, &[0; 16], None))?;
    let mut files = [0; 2];
    check(c::getrlimit(RLIMIT_NOFILE, &mut files))?;
    check(c::setrlimit(RLIMIT_NOFILE, &[files[1].min(1 << 16); 2]))?;
    prctl(PR_SET_DUMPABLE, 0)
}

/// Closes every descriptor above the standard three, and replaces the standard error, which is a
/// file of the host, with the standard output. Call it before any file is opened.
pub fn close_inherited() -> io::Result<()> {
    const CLOSE_RANGE: i64 = 436;
    check(unsafe { c::syscall(CLOSE_RANGE, 3u64, u64::from(u32::MAX), 0u64) })?;
    check(c::dup2(1, 2))
}

/// Asks for the shortest time slices, or for the default ones. From Linux 6.12, a thread with short
/// slices need not wait for a busy one's to end when it wakes. Its share of the CPU stays the same.
pub fn ask_for_short_slices(is_wanted: bool) {
    const SCHED_SETATTR: i64 = if cfg!(target_arch = "x86_64") { 314 } else { 274 };
    const SCHED_GETATTR: i64 = SCHED_SETATTR + 1;
    // This is `struct sched_attr`, whose fourth word is the slice in nanoseconds.
    let mut attributes = [0u64; 6];
    if unsafe { c::syscall(SCHED_GETATTR, 0u64, &mut attributes, 48u64, 0u64) } == 0 {
        attributes[3] = if is_wanted { 100_000 } else { 0 };
        unsafe { c::syscall(SCHED_SETATTR, 0u64, &attributes, 0u64) };
    }
}

pub fn set_hostname(name: &str) -> io::Result<()> {
    check(unsafe { c::sethostname(name.as_ptr(), name.len()) })
}

// Sockets.

pub fn listen_on_vsock(port: u32) -> io::Result<OwnedFd> {
    const SOCK_STREAM: i32 = 1;
    const ANY_CID: u32 = u32::MAX;
    let socket = owned(c::socket(AF_VSOCK, SOCK_STREAM | O_CLOEXEC, 0))?;
    check(unsafe { c::bind(socket.as_raw_fd(), &[AF_VSOCK as u32, port, ANY_CID, 0], 16) })?;
    check(c::listen(socket.as_raw_fd(), 4096)).map(|()| socket)
}

/// Accepts a connection. A vsock is refused unless it comes from the host, since the guest's own
/// processes can reach the port through the vsock loopback.
pub fn accept(listener: &OwnedFd) -> io::Result<OwnedFd> {
    let (mut peer, mut length) = ([0u32; 4], 16);
    let address = peer.as_mut_ptr().cast();
    let socket =
        owned(unsafe { c::accept4(listener.as_raw_fd(), address, &mut length, O_CLOEXEC) })?;
    if i32::from(peer[0] as u16) == AF_VSOCK && peer[2] != HOST_CID {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(socket)
}

pub fn never_block(socket: &OwnedFd) -> io::Result<()> {
    const FIONBIO: u64 = 0x5421;
    check(unsafe { c::ioctl(socket.as_raw_fd(), FIONBIO, &1i32) })
}

pub fn shut_down_writes(socket: &File) {
    c::shutdown(socket.as_raw_fd(), 1);
}

/// Waits, and returns which files have bytes or have ended. After a signal, none may have.
pub fn wait_readable<'a>(files: impl IntoIterator<Item = BorrowedFd<'a>>) -> Vec<bool> {
    poll(files, -1)
}

pub fn is_readable(file: &File) -> bool {
    poll([file.as_fd()], 0)[0]
}

/// Waits until the kernel signals an event on one of its own files.
pub fn wait_for_news(file: &File) {
    const POLLPRI: i16 = 2;
    unsafe { c::poll(&mut PollFd(file.as_raw_fd(), POLLPRI, 0), 1, -1) };
}

fn poll<'a>(files: impl IntoIterator<Item = BorrowedFd<'a>>, milliseconds: i32) -> Vec<bool> {
    const POLLIN: i16 = 1;
    let mut files: Vec<_> = files.into_iter().map(|it| PollFd(it.as_raw_fd(), POLLIN, 0)).collect();
    unsafe { c::poll(files.as_mut_ptr(), files.len() as u64, milliseconds) };
    files.iter().map(|it| it.2 != 0).collect()
}

// Children.

/// Waits until a child has ended, without reaping it. It fails if there is none.
pub fn wait_for_a_child() -> io::Result<()> {
    look_for_a_child(0)
}

pub fn has_children() -> bool {
    look_for_a_child(WNOHANG).is_ok()
}

fn look_for_a_child(flags: i32) -> io::Result<()> {
    const WEXITED: i32 = 4;
    const WNOWAIT: i32 = 0x100_0000;
    check(c::waitid(0, 0, &mut [0; 16], WEXITED | WNOWAIT | flags))
}

/// Reaps a child that has ended, if there is one, and returns its pid, status and CPU time.
pub fn reap() -> Option<(u32, Status, Duration)> {
    let (mut status, mut usage) = (0, [0; 18]);
    let pid = c::wait4(-1, &mut status, WNOHANG, &mut usage);
    let status = match status as u8 & 0x7f {
        0 => Status::Code((status >> 8) as u8),
        signal => Status::Signal(signal),
    };
    let cpu = Duration::from_secs(usage[0] + usage[2]) + Duration::from_micros(usage[1] + usage[3]);
    (pid > 0).then_some((pid as u32, status, cpu))
}

/// Returns the CPU time that the calling thread has used.
pub fn thread_cpu_time() -> Duration {
    const CLOCK_THREAD_CPUTIME_ID: i32 = 3;
    let mut time = [0; 2];
    c::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &mut time);
    Duration::new(time[0], time[1] as u32)
}

pub fn kill(process: u32) {
    const SIGKILL: i32 = 9;
    c::kill(process as i32, SIGKILL);
}

pub fn signal_group(leader: u32, signal: u8) -> io::Result<()> {
    check(c::kill(-(leader as i32), signal.into()))
}

// What a child does before it executes its program.

/// Starts a session, whose terminal is the standard input if it has one.
pub fn start_session(has_terminal: bool) -> io::Result<()> {
    const TIOCSCTTY: u64 = 0x540e;
    check(c::setsid())?;
    if has_terminal { check(unsafe { c::ioctl(0, TIOCSCTTY, 0u64) }) } else { Ok(()) }
}

pub fn set_ids(uid: u32, gid: u32, groups: &[u32]) -> io::Result<()> {
    check(unsafe { c::setgroups(groups.len(), groups.as_ptr()) })?;
    check(c::setgid(gid))?;
    check(c::setuid(uid))
}

pub fn limit_threads(count: u64) -> io::Result<()> {
    const RLIMIT_NPROC: i32 = 6;
    match check(c::setrlimit(RLIMIT_NPROC, &[count; 2])) {
        // The limit is lower already.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        set => set,
    }
}

pub fn make_user_namespace() -> io::Result<()> {
    check(c::unshare(CLONE_NEWUSER))
}

pub fn enter_user_namespace(namespace: &File) -> io::Result<()> {
    check(c::setns(namespace.as_raw_fd(), CLONE_NEWUSER))
}

/// Empties the bounding set, so that not even root has a capability after `exec`.
pub fn drop_capabilities() -> io::Result<()> {
    const PR_CAPBSET_DROP: i32 = 24;
    // The first number that is no capability is an invalid argument.
    match (0..).find_map(|capability| prctl(PR_CAPBSET_DROP, capability).err()) {
        Some(error) if error.kind() != io::ErrorKind::InvalidInput => Err(error),
        _ => Ok(()),
    }
}

/// Loads a seccomp filter, whose instructions have eight bytes each.
pub fn load_filter(filter: &[u8]) -> io::Result<()> {
    const PR_SET_SECCOMP: i32 = 22;
    const SECCOMP_MODE_FILTER: u64 = 2;
    let program = [filter.len() / 8, filter.as_ptr() as usize];
    check(unsafe { c::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) })
}

// Terminals.

/// Returns a new terminal's master and slave.
pub fn open_terminal(size: PtySize) -> io::Result<(File, OwnedFd)> {
    const TIOCSPTLCK: u64 = 0x4004_5431;
    const TIOCGPTPEER: u64 = 0x5441;
    const O_RDWR: i32 = 2;
    let master = File::options().read(true).write(true).custom_flags(O_NOCTTY).open("/dev/ptmx")?;
    check(unsafe { c::ioctl(master.as_raw_fd(), TIOCSPTLCK, &0i32) })?;
    resize(&master, size)?;
    let flags = (O_RDWR | O_NOCTTY | O_CLOEXEC) as u64;
    let slave = owned(unsafe { c::ioctl(master.as_raw_fd(), TIOCGPTPEER, flags) })?;
    Ok((master, slave))
}

pub fn resize(terminal: &File, size: PtySize) -> io::Result<()> {
    const TIOCSWINSZ: u64 = 0x5414;
    check(unsafe { c::ioctl(terminal.as_raw_fd(), TIOCSWINSZ, &[size.rows, size.columns, 0, 0]) })
}

// Files.

/// Opens a regular file at a path that the sandbox controls. It never waits for a FIFO, and never
/// follows a link such as `/proc/1/fd/2` to one of the agent's own descriptors.
pub fn open(path: &Path, flags: i32) -> io::Result<File> {
    const OPENAT2: i64 = 437;
    const AT_FDCWD: i64 = -100;
    const RESOLVE_NO_MAGICLINKS: u64 = 2;
    let (path, mode) = (text(path)?, if flags == READ { 0 } else { 0o666 });
    let flags = flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    let how = [flags as u64, mode, RESOLVE_NO_MAGICLINKS];
    let opened = unsafe { c::syscall(OPENAT2, AT_FDCWD, path.as_ptr(), &how, size_of_val(&how)) };
    let file = File::from(match owned(opened as i32) {
        // A microVM's kernel may be older than 5.6. Its agent holds no file of the host.
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            owned(unsafe { c::open(path.as_ptr(), flags, mode) })?
        }
        opened => opened?,
    });
    match file.metadata()? {
        it if it.is_file() => Ok(file),
        it if it.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
    }
}

pub fn attribute_names(path: &Path) -> io::Result<Vec<String>> {
    let path = text(path)?;
    let names = sized(|to, size| unsafe { c::listxattr(path.as_ptr(), to, size) })?;
    Ok(String::from_utf8_lossy(&names).split_terminator('\0').map(String::from).collect())
}

pub fn attribute(path: &Path, name: &str) -> io::Result<Vec<u8>> {
    let (path, name) = (text(path)?, CString::new(name)?);
    sized(|to, size| unsafe { c::getxattr(path.as_ptr(), name.as_ptr(), to, size) })
}

/// Sets an extended attribute, or removes it.
pub fn set_attribute(path: &Path, name: &str, value: Option<&[u8]>) -> io::Result<()> {
    let (path, name) = (text(path)?, CString::new(name)?);
    check(match value {
        Some(it) => unsafe { c::setxattr(path.as_ptr(), name.as_ptr(), it.as_ptr(), it.len(), 0) },
        None => unsafe { c::removexattr(path.as_ptr(), name.as_ptr()) },
    })
}

pub fn inotify() -> io::Result<File> {
    owned(c::inotify_init1(O_CLOEXEC)).map(File::from)
}

pub fn add_watch(inotify: &File, folder: &Path, mask: u32) -> io::Result<u32> {
    let folder = text(folder)?;
    let watch = unsafe { c::inotify_add_watch(inotify.as_raw_fd(), folder.as_ptr(), mask) };
    check(watch).map(|()| watch as u32)
}

pub fn disk_usage() -> io::Result<Usage> {
    let mut fields = [0; 15];
    check(unsafe { c::statfs(c"/".as_ptr(), &mut fields) })?;
    // The blocks that a file system keeps for itself are neither used nor available.
    let [_, block, total, free, available, ..] = fields;
    Ok(Usage { disk_used: (total - free) * block, disk_total: (total - free + available) * block })
}

pub fn check(result: impl Into<i64>) -> io::Result<()> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn owned(descriptor: i32) -> io::Result<OwnedFd> {
    check(descriptor).map(|()| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

fn prctl(option: i32, value: u64) -> io::Result<()> {
    check(unsafe { c::prctl(option, value, 0u64, 0u64, 0u64) })
}

fn text(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Makes a call twice: first to learn how many bytes it has, and then to get them.
fn sized(call: impl Fn(*mut u8, usize) -> isize) -> io::Result<Vec<u8>> {
    let count = |result: isize| check(result as i64).map(|()| result as usize);
    let mut bytes = vec![0; count(call(null_mut(), 0))?];
    let length = count(call(bytes.as_mut_ptr(), bytes.len()))?;
    bytes.truncate(length);
    Ok(bytes)
}
