//! The seccomp filters, in classic BPF: one for the whole container, and a further one for commands.

use libc::*;

/// The `AUDIT_ARCH_*` of the host. Calls of another architecture, such as 32-bit x86, are refused.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
/// The number of `mseal`. Later calls, and those of the x32 ABI, appear not to exist.
const LAST_KNOWN: u32 = 462;

/// The calls that reach parts of the kernel which have no namespace, or which no sandbox needs.
const FORBIDDEN: &[c_long] = &[
    SYS_acct,
    SYS_add_key,
    SYS_bpf,
    SYS_delete_module,
    SYS_fanotify_init,
    SYS_finit_module,
    SYS_fsconfig,
    SYS_fsmount,
    SYS_fsopen,
    SYS_fspick,
    SYS_init_module,
    SYS_io_uring_enter,
    SYS_io_uring_register,
    SYS_io_uring_setup,
    SYS_kexec_load,
    SYS_keyctl,
    SYS_mount,
    SYS_mount_setattr,
    SYS_move_mount,
    SYS_open_by_handle_at,
    SYS_open_tree,
    SYS_perf_event_open,
    SYS_pivot_root,
    SYS_quotactl,
    SYS_reboot,
    SYS_request_key,
    SYS_swapoff,
    SYS_swapon,
    SYS_syslog,
    SYS_umount2,
    SYS_userfaultfd,
];

/// The calls that name other users. A container has one id, so they would fail, and with them
/// `dpkg`, `tar` and `useradd`. They succeed and do nothing.
const IGNORED: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    SYS_chown,
    #[cfg(target_arch = "x86_64")]
    SYS_lchown,
    SYS_fchown,
    SYS_fchownat,
    SYS_setgid,
    SYS_setgroups,
    SYS_setregid,
    SYS_setresgid,
    SYS_setresuid,
    SYS_setreuid,
    SYS_setuid,
];

// The offsets of the fields of `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGUMENTS: u32 = 16;

type Instruction = (u32, u8, u8, u32);
const ALLOW: Instruction = (BPF_RET, 0, 0, SECCOMP_RET_ALLOW);

pub fn for_container() -> Vec<u8> {
    let mut program = vec![load(ARCH), (BPF_JMP | BPF_JEQ, 1, 0, ARCHITECTURE), answer(ENOSYS)];
    program.push(load(NUMBER));
    program.extend(when(BPF_JGT, LAST_KNOWN, &[answer(ENOSYS)]));
    // The flags of `clone3` are out of a filter's reach. C libraries fall back on `clone`.
    program.extend(on(SYS_clone3, &[answer(ENOSYS)]));
    program.extend(FORBIDDEN.iter().flat_map(|call| on(*call, &[answer(EPERM)])));
    let injections = [TIOCSTI as u32, TIOCLINUX as u32];
    program.extend(on(SYS_ioctl, &by_argument(1, BPF_JEQ, &injections, answer(EPERM), ALLOW)));
    // A network namespace does not confine every family. A vsock would reach the host's hypervisor.
    let families = [AF_UNIX, AF_INET, AF_INET6, AF_NETLINK].map(|family| family as u32);
    for call in [SYS_socket, SYS_socketpair] {
        program.extend(on(call, &by_argument(0, BPF_JEQ, &families, ALLOW, answer(EAFNOSUPPORT))));
    }
    assemble(program)
}

/// The agent loads this one after it has put a command into its user's namespace.
pub fn for_commands() -> Vec<u8> {
    let mut program = vec![load(NUMBER)];
    let new_users = by_argument(0, BPF_JSET, &[CLONE_NEWUSER as u32], answer(EPERM), ALLOW);
    program.extend([SYS_clone, SYS_unshare].into_iter().flat_map(|call| on(call, &new_users)));
    program.extend(on(SYS_setns, &[answer(EPERM)]));
    // A command shares the agent's id, and so could lower the limits of process 1.
    program.extend(on(SYS_prlimit64, &by_argument(0, BPF_JEQ, &[1], answer(EPERM), ALLOW)));
    program.extend(IGNORED.iter().flat_map(|call| on(*call, &[answer(0)])));
    assemble(program)
}

fn load(offset: u32) -> Instruction {
    (BPF_LD | BPF_W | BPF_ABS, 0, 0, offset)
}

fn answer(errno: c_int) -> Instruction {
    (BPF_RET, 0, 0, SECCOMP_RET_ERRNO | errno as u32)
}

/// Runs `body`, which must return, if the loaded word passes the test.
fn when(test: u32, value: u32, body: &[Instruction]) -> Vec<Instruction> {
    [&[(BPF_JMP | test, 0, body.len() as u8, value)], body].concat()
}

fn on(call: c_long, body: &[Instruction]) -> Vec<Instruction> {
    when(BPF_JEQ, call as u32, body)
}

/// Tests the low half of an argument, which is all that the kernel reads of these.
fn by_argument(
    index: u32,
    test: u32,
    values: &[u32],
    if_any: Instruction,
    otherwise: Instruction,
) -> Vec<Instruction> {
    let tests = values.iter().flat_map(|value| when(test, *value, &[if_any]));
    [load(ARGUMENTS + 8 * index)].into_iter().chain(tests).chain([otherwise]).collect()
}

/// Lays the program out as `struct sock_filter`, and allows what it has not answered.
fn assemble(program: Vec<Instruction>) -> Vec<u8> {
    let bytes = |(code, if_true, if_false, operand): Instruction| {
        [&(code as u16).to_ne_bytes()[..], &[if_true, if_false], &operand.to_ne_bytes()].concat()
    };
    program.into_iter().chain([ALLOW]).flat_map(bytes).collect()
}
