//! The system calls that the agent makes, each behind a safe function.
//!
//! SAFETY, for every call here: each pointer is to a live local, slice or C string, of the layout
//! and the size that the call's manual page gives for x86-64.

use core::ffi::CStr;

use crate::syscall::{call, write};

const READ: usize = 0;
const OPEN: usize = 2;
const CLOSE: usize = 3;
const POLL: usize = 7;
const SIGPROCMASK: usize = 14;
const IOCTL: usize = 16;
const DUP2: usize = 33;
const SOCKET: usize = 41;
const CONNECT: usize = 42;
const FORK: usize = 57;
const EXECVE: usize = 59;
const WAIT4: usize = 61;
const CHDIR: usize = 80;
const MKDIR: usize = 83;
const SYMLINK: usize = 88;
const SETSID: usize = 112;
const STATFS: usize = 137;
const CHROOT: usize = 161;
const MOUNT: usize = 165;
const REBOOT: usize = 169;
const SETHOSTNAME: usize = 170;
const EXIT_GROUP: usize = 231;
const SIGNALFD4: usize = 289;
const PIPE2: usize = 293;
const FINIT_MODULE: usize = 313;

const CLOSE_ON_EXEC: usize = 1 << 19;
const SET_MASK: usize = 2;
const INTERRUPTED: isize = -4;

#[derive(Clone, Copy)]
pub struct File(usize);

impl File {
    /// Reads at least one byte, and returns how many.
    pub fn read(self, buffer: &mut [u8]) -> usize {
        match unsafe { call(READ, [self.0, buffer.as_mut_ptr() as usize, buffer.len()]) } {
            INTERRUPTED => self.read(buffer),
            0 => fail(b"hear the host", 0),
            count => check(b"read", count),
        }
    }

    pub fn read_exactly(self, mut buffer: &mut [u8]) {
        while !buffer.is_empty() {
            let count = self.read(buffer);
            buffer = &mut buffer[count..];
        }
    }

    pub fn write_all(self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match write(self.0, bytes) {
                INTERRUPTED => {}
                count => bytes = &bytes[check(b"write to the host", count)..],
            }
        }
    }

    /// Returns how many bytes are waiting in a pipe.
    pub fn unread(self) -> usize {
        const FIONREAD: usize = 0x541b;
        let mut count = 0u32;
        unsafe { call(IOCTL, [self.0, FIONREAD, &raw mut count as usize]) };
        count as usize
    }
}

/// Waits until a file can be read, and says which can.
pub fn poll<const N: usize>(files: [File; N]) -> [bool; N] {
    const READABLE: u64 = 1 << 32;
    // A `pollfd` is the file, what to wait for, and in its top 16 bits what came.
    let mut polls = files.map(|file| file.0 as u64 | READABLE);
    unsafe { call(POLL, [polls.as_mut_ptr() as usize, N, usize::MAX]) };
    polls.map(|poll| poll >> 48 != 0)
}

pub fn connect(port: u32) -> File {
    const VSOCK: u32 = 40;
    const STREAM: usize = 1;
    const HOST: u32 = 2;
    let what = b"reach the host, which needs vsock and its virtio transport";
    let socket = check(what, unsafe { call(SOCKET, [VSOCK as usize, STREAM | CLOSE_ON_EXEC]) });
    let address = [VSOCK, port, HOST, 0];
    check(what, unsafe { call(CONNECT, [socket, address.as_ptr() as usize, 16]) });
    File(socket)
}

/// Returns a signalfd that is readable whenever a child has ended.
pub fn endings() -> File {
    let sigchld = 1u64 << 16;
    let set = &raw const sigchld as usize;
    unsafe { call(SIGPROCMASK, [SET_MASK, set, 0, 8]) };
    File(check(b"use signalfd", unsafe { call(SIGNALFD4, [usize::MAX, set, 8, CLOSE_ON_EXEC]) }))
}

/// Returns the read end and the write end of a new pipe.
pub fn pipe() -> [File; 2] {
    let mut ends = [0u32; 2];
    check(b"make a pipe", unsafe { call(PIPE2, [ends.as_mut_ptr() as usize, CLOSE_ON_EXEC]) });
    ends.map(|end| File(end as usize))
}

/// Returns the child's id in the parent, and `None` in the child.
pub fn fork() -> Option<usize> {
    Some(check(b"start a process", unsafe { call(FORK, []) })).filter(|&child| child != 0)
}

/// Waits for `child`, or takes any that has already ended. The status is as a shell gives it.
pub fn reap(child: Option<usize>) -> Option<(usize, u64)> {
    const NO_HANG: usize = 1;
    let (mut status, (which, flags)) = (0u32, child.map_or((usize::MAX, NO_HANG), |id| (id, 0)));
    let child = unsafe { call(WAIT4, [which, &raw mut status as usize, flags]) };
    let status = if status & 0x7f == 0 { status >> 8 & 0xff } else { 128 + (status & 0x7f) };
    (child > 0).then_some((child as usize, status.into()))
}

/// `text` and `folder` end in a zero byte, and `variables` is a list of C strings that ends in 0.
pub fn become_shell(text: &[u8], folder: &[u8], variables: &[usize], output: File) -> ! {
    let words = [at(c"sh"), at(c"-c"), at(c"--"), text.as_ptr() as usize, 0];
    let no_signals = 0u64;
    unsafe {
        call(SETSID, []);
        call(SIGPROCMASK, [SET_MASK, &raw const no_signals as usize, 0, 8]);
        call(CLOSE, [0]);
        call(OPEN, [at(c"/dev/null")]);
        call(DUP2, [output.0, 1]);
        call(DUP2, [output.0, 2]);
        if call(CHDIR, [folder.as_ptr() as usize]) < 0 {
            write(2, b"the image's WORKDIR is not a folder\n");
            exit(126);
        }
        call(EXECVE, [at(c"/bin/sh"), words.as_ptr() as usize, variables.as_ptr() as usize]);
    }
    write(2, b"the image has no /bin/sh that runs\n");
    exit(127)
}

/// Loads a module, or returns false if there is no such file. A failed load only warns.
pub fn load_module(path: &[u8; 11]) -> bool {
    let file = unsafe { call(OPEN, [path.as_ptr() as usize, CLOSE_ON_EXEC]) };
    if file >= 0 && unsafe { call(FINIT_MODULE, [file as usize, at(c"")]) } < 0 {
        write(2, b"a module does not load; is it this kernel's?\n");
    }
    file >= 0
}

pub fn open(path: &CStr) -> File {
    File(check(b"open a file of the RAM disk", unsafe { call(OPEN, [at(path), CLOSE_ON_EXEC]) }))
}

/// Appends to a file, which is created if need be. A failure is ignored.
pub fn append(path: &CStr, text: &[u8]) {
    const WRITE_CREATE_APPEND: usize = 0o2101;
    let file = unsafe { call(OPEN, [at(path), WRITE_CREATE_APPEND, 0o644]) } as usize;
    write(file, text);
    unsafe { call(CLOSE, [file]) };
}

/// Returns whether less than 1 MiB of the root file system is free.
pub fn is_root_full() -> bool {
    // A `statfs` has the size of a block second, and the number of available blocks fifth.
    let mut disk = [0u64; 15];
    let result = unsafe { call(STATFS, [at(c"/"), disk.as_mut_ptr() as usize]) };
    result == 0 && disk[1] * disk[4] < 1 << 20
}

pub fn set_host_name(name: &[u8]) {
    unsafe { call(SETHOSTNAME, [name.as_ptr() as usize, name.len()]) };
}

pub fn mount(source: &CStr, target: &CStr, kind: &CStr, flags: usize, options: &CStr) -> isize {
    unsafe { call(MOUNT, [at(source), at(target), at(kind), flags, at(options)]) }
}

pub fn make_folder(path: &CStr) {
    unsafe { call(MKDIR, [at(path), 0o755]) };
}

pub fn link(target: &CStr, path: &CStr) {
    unsafe { call(SYMLINK, [at(target), at(path)]) };
}

pub fn enter(folder: &CStr) {
    check(b"enter the root", unsafe { call(CHDIR, [at(folder)]) });
}

pub fn change_root(folder: &CStr) {
    check(b"change the root", unsafe { call(CHROOT, [at(folder)]) });
}

/// Brings up `lo`, the guest's only interface, since tests often talk to local servers.
pub fn raise_loopback() {
    const INTERNET: usize = 2;
    const DATAGRAM: usize = 2;
    const SET_FLAGS: usize = 0x8914;
    // An `ifreq`: the name in 16 bytes, and then the flag UP.
    let request = [u64::from_le_bytes(*b"lo\0\0\0\0\0\0"), 0, 1, 0, 0];
    unsafe {
        let socket = call(SOCKET, [INTERNET, DATAGRAM | CLOSE_ON_EXEC]) as usize;
        call(IOCTL, [socket, SET_FLAGS, request.as_ptr() as usize]);
    }
}

pub fn exit(status: usize) -> ! {
    loop {
        unsafe { call(EXIT_GROUP, [status]) };
    }
}

pub fn check(what: &[u8], result: isize) -> usize {
    if result < 0 { fail(what, -result as usize) } else { result as usize }
}

/// Says on the console what the agent cannot do, and ends the guest.
pub fn fail(what: &[u8], error: usize) -> ! {
    const DRAIN: usize = 0x5409;
    let digits = [error / 100, error / 10, error].map(|part| b'0' + (part % 10) as u8);
    for part in [b"the guest cannot ", what, b" (errno ", &digits, b")\n"] {
        write(2, part);
    }
    unsafe {
        call(IOCTL, [2, DRAIN, 1]);
        // A restart ends Firecracker, and spares the console the kernel's panic.
        call(REBOOT, [0xfee1_dead, 0x2812_1969, 0x0123_4567]);
    }
    exit(1)
}

fn at(text: &CStr) -> usize {
    text.as_ptr() as usize
}
