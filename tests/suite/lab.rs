//! The nested lab: real Firecracker and Linux guests, inside a machine that QEMU emulates. It needs
//! no KVM and no root. It shows that the code is right; its timings mean nothing.
//!
//! On Debian, install `qemu-system-x86`, `busybox-static`, `squashfs-tools` and `lz4`. Firecracker
//! must be linked statically, with its `jailer` beside it. Each test takes minutes:
//!
//! ```sh
//! apt-get download linux-image-6.1.0-50-cloud-amd64 && dpkg -x linux-image-*.deb kernel
//! SANDTABLE_LAB_KERNEL=$PWD/kernel/boot/vmlinuz-6.1.0-50-cloud-amd64 \
//! SANDTABLE_LAB_FIRECRACKER=/path/to/firecracker cargo test --test suite lab::
//! ```

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::program::skip;
use crate::program::{Desk, Row, SIM, in_project};

/// The jailer cannot turn a RAM disk into a jail's root, so all moves to a file system first.
const INIT: &str = "#!/bin/sh
mkdir /new && mount -t tmpfs -o size=90% root /new
for top in /*; do [ $top = /new ] || cp -a $top /new; done
exec switch_root /new /bin/sh /lab/session
";
/// The results leave through the second serial port.
const SESSION: &str = r#"
export PATH=/bin TERM=dumb
mkdir -p /dev /proc /sys /tmp /etc /lab/out
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
for module in /modules/*; do insmod $module; done
chmod 777 /lab/out /tmp; chmod 666 /dev/kvm
printf '%s::/:/bin/sh\n' root:x:0:0 user:x:1000:1000 >/etc/passwd
touch /etc/hosts /etc/nsswitch.conf
cd /lab
sh experiments
stty -F /dev/ttyS1 raw -echo
tar c out >/dev/ttyS1
reboot -f
"#;
/// Prepares for this program's own tests of `sim serve`, which need a disk.
const SERVING: &str = r#"
ip link set lo up
mkdir /disk; /bin/mke2fs -qt ext4 /dev/vda; mount /dev/vda /disk; chmod 1777 /disk
export TMPDIR=/disk SANDTABLE_TEST_KERNEL=$(echo /lab/boot/vmlinuz-*) SANDTABLE_TEST_WEB_SERVER=/lab/web
"#;
const EXPERIMENTS: &str = r#"
export TMPDIR=/scratch; mkdir -m 1777 $TMPDIR
sim doctor --on both.toml --json >out/doctor.json
su user -c 'sim run commands.toml --on plain.toml --verify --out out/plain'
sim run pooled.toml --on plain.toml --verify --out out/pooled
mkdir /small; mount -t tmpfs -o size=100m,nodev,noexec small /small
TMPDIR=/small sim run fills.toml --on plain.toml --out out/full &
until grep -qs '"task":{"exec' out/full/journal.jsonl || ! kill -0 $!; do sleep 1; done
cat /dev/zero >/small/filler
wait
sim run stays.toml --on jailed.toml --out out/jailed &
until grep -qs '"status":0' out/jailed/journal.jsonl || ! kill -0 $!; do sleep 1; done
vm=$(pidof firecracker)
{ grep ^Uid /proc/$vm/status; ls /proc/$vm/root/; } >out/jail
kill -9 $(cut -d ' ' -f 4 /proc/$vm/stat)
wait
sleep 2
sim doctor --on process >/dev/null
{ pidof firecracker; ls $TMPDIR; } >out/left
"#;
const STAYS: &str = "nodes.n.cores = 1\n\
    workloads.w = { count = 1, lifetime = '1h', steps = 1, exec.command = 'echo x >/file' }";
/// A request fails if it finds an earlier one's file, or loses its own in a pause.
const POOLED: &str = "nodes.n.cores = 1\npools.p.size = 1\n\
    [workloads.w]\npool = 'p'\ncount = 2\nsteps = 2\nthink = '1s'\npause_idle.after = '100ms'\n\
    exec.command = ['test ! -e /file && echo x >/file', 'test -e /file']";
/// It writes until that fails, by which time the host's disk has been filled.
const FILLS: &str = "nodes.n.cores = 1\n[workloads.w]\ncount = 1\n\
    exec.command = 'while dd if=/dev/zero of=/f$((i+=1)) bs=4k count=1 conv=fsync; do sleep 1; done; false'";
/// As `docker inspect` prints it.
const CONFIG: &str = r#"[{"Config": {"Env": ["GREETING=a  b"], "WorkingDir": "/bin"}}]"#;
const PLAIN: &str = "hosts.plain = { runtime = 'firecracker', image = 'from-archive', scratch = '64MiB', \
    nodes = 'n-0' }\n";
const JAILED: &str = "hosts.jailed = { runtime = 'firecracker', image = 'from-folder', \
    jailer = { uid = 1234, gid = 1234 } }\n";
/// A program whose name is like an option. It succeeds if its arguments arrive as they were written.
const ODD: &str = "#!/bin/sh\ntest \"$#|$1|$2|$3\" = \"3|a  b|it's|\\$x;\n,\"\n";

/// Runs a script in the lab, and returns a folder with the script's folder `out`.
fn experiment(test: &str, script: &str, cores: u32) -> Option<Desk> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let (Some(firecracker), Some(kernel)) =
        (variable("SANDTABLE_LAB_FIRECRACKER"), variable("SANDTABLE_LAB_KERNEL"))
    else {
        skip(test, "it takes minutes; set SANDTABLE_LAB_FIRECRACKER and SANDTABLE_LAB_KERNEL");
        return None;
    };
    let desk = equip(&firecracker, &kernel, script);
    fs::File::create(desk.path("disk")).and_then(|disk| disk.set_len(16 << 30)).unwrap();
    let qemu = format!(
        "3600 qemu-system-x86_64 -accel tcg -cpu max -smp {cores} -m 4G -nodefaults \
         -display none -no-reboot -initrd lab.cpio -serial stdio -serial file:out.tar \
         -drive file=disk,format=raw,if=virtio,cache=unsafe -kernel"
    );
    let mut qemu_command = Command::new("timeout");
    qemu_command.arg("--foreground").args(qemu.split(' ')).arg(&kernel);
    run(&desk, qemu_command.args(["-append", "console=ttyS0 quiet panic=-1"]));
    // To look into when a claim fails.
    let copy = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test).with_extension("tar");
    fs::copy(desk.path("out.tar"), copy).unwrap();
    run(&desk, Command::new("tar").args(["xf", "out.tar"]));
    Some(desk)
}

/// Runs the tests that each filter names as its user, and fails unless just so many of them pass.
fn pass_on_microvms(test: &str, cores: u32, runs: &[(&str, &str, usize)]) {
    let line = |(user, filter, _): &(&str, &str, usize)| {
        format!("su {user} -c 'suite {filter} --test-threads 1' 2>&1 | tee out/{user}\n")
    };
    let script = SERVING.to_owned() + &String::from_iter(runs.iter().map(line));
    let Some(desk) = experiment(test, &script, cores) else { return };
    for (user, _, count) in runs {
        let said = desk.read(&format!("out/{user}"));
        assert!(said.contains(&format!("ok. {count} passed")) && !said.contains("skip"), "{said}");
    }
}

#[test]
fn the_tests_of_one_node_pass_on_microvms() {
    let all = "microvms:: served_real:: --skip _node --skip what_a_container";
    let runs = [("root", all, 12), ("user", "microvms::a_paused served_real::a_restart", 2)];
    pass_on_microvms("the_tests_of_one_node_pass_on_microvms", 1, &runs);
}

#[test]
fn the_tests_of_templates_and_of_the_network_pass_on_microvms() {
    let all = "templates::a_template_is templates::a_saved templates::deleting \
               network::without network::a_sandboxs network::a_closed";
    pass_on_microvms("the_tests_of_templates_and_of_the_network", 1, &[("root", all, 6)]);
}

/// With two emulated cores under QEMU 7.2, a nested guest now and then hangs in its boot or resets.
#[test]
fn the_tests_of_two_nodes_pass_on_microvms() {
    let runs = [("root", "microvms::children served_real::a_lost_node", 2)];
    pass_on_microvms("the_tests_of_two_nodes_pass_on_microvms", 2, &runs);
}

#[test]
fn linux_guests_run_real_commands_and_their_trace_replays() {
    let Some(desk) = experiment("linux_guests_run_real_commands", EXPERIMENTS, 1) else { return };
    let doctor: Value = desk.read("out/doctor.json").parse().unwrap();
    assert!(
        ["plain", "jailed"].iter().all(|it| doctor["hosts"][it]["ready"] == true),
        "{doctor:#}"
    );
    each_sandbox_ends_as_its_commands_deserve(&desk);
    the_trace_has_each_cost_and_replays_at_any_size(&desk);

    let pooled: Value = desk.read("out/pooled/summary.json").parse().unwrap();
    assert_eq!([&pooled["sandboxes"]["completed"], &pooled["pauses"]["count"]], [2, 4], "{pooled}");

    assert!(desk.read("out/full/summary.json").contains("\"disk_full\": 1"));

    // A jailed VM is another user's, sees only its own files, and still dies with its agent.
    let jail = desk.read("out/jail");
    assert!(jail.starts_with("Uid:\t1234\t") && jail.contains("vmlinux") && !jail.contains("lab"));
    assert!(desk.read("out/jailed/summary.json").contains("\"node_lost\": 1"));
    assert_eq!(desk.read("out/left"), "");
}

fn each_sandbox_ends_as_its_commands_deserve(desk: &Desk) {
    let ends = desk.rows("out/plain/sandboxes.csv");
    let mut ends: Vec<_> = ends.iter().map(|row| (&*row["sandbox"], &*row["reason"])).collect();
    ends.sort_unstable();
    let expected = [
        ("a-task-0", ""),
        ("a-task-1", ""),
        ("b-wide-0", ""),
        ("c-work-0", ""),
        ("d-forgiven-0", ""),
        ("e-fails-0", "command_failed"),
        ("f-hangs-0", "command_timeout"),
        ("g-floods-0", "output_limit"),
        ("h-floods-the-console-0", "command_timeout"),
        ("i-kills-the-guest-0", "crashed"),
        ("j-fills-its-disk-0", "disk_full"),
    ];
    assert_eq!(ends, expected);
    let summary: Value = desk.read("out/plain/summary.json").parse().unwrap();
    assert_eq!([&summary["sandboxes"]["completed"], &summary["sandboxes"]["failed"]], [5, 6]);
    assert_eq!(desk.json("journal check out/plain")["digest"], summary["digest"]);
}

fn the_trace_has_each_cost_and_replays_at_any_size(desk: &Desk) {
    let rows = desk.rows("out/plain/trace.csv");
    let commands: Vec<_> = rows.iter().filter(|row| row["op"] == "exec").collect();
    let of = |sandbox| commands.iter().filter(move |row| row["sandbox"] == sandbox);
    let statuses: Vec<_> =
        of("d-forgiven-0").chain(of("e-fails-0")).map(|row| &row["exit_status"]).collect();
    assert_eq!(statuses, ["3", "137", "0", "7"]);
    let number = |row: &Row, column: &str| row[column].parse::<f64>().unwrap();
    let task: Vec<_> = of("a-task-0").collect();
    let (hash, sleep) = (task[1], task[2]);
    assert!(number(hash, "cpu_s") > number(hash, "wait_s"), "{hash:?}");
    assert!(number(sleep, "wait_s") > number(sleep, "cpu_s"), "{sleep:?}");
    // A SHA-256 is 64 digits, and "  -\n" follows.
    assert_eq!([&hash["output_bytes"], &task[5]["output_bytes"]], ["68", "100000"]);

    let work: f64 = of("a-task-0").chain(of("a-task-1")).map(|row| number(row, "cpu_s")).sum();
    assert_eq!(desk.json("replay out/plain")["sandboxes"]["requested"], 11);
    let others = rows.iter().map(|row| &row["workload"]).filter(|name| *name != "a-task");
    let others: String = others.map(|name| format!(" --set workloads.{name}.count=0")).collect();
    let large = desk.json(&format!(
        "replay out/plain --set nodes.n.count=160 --set workloads.a-task.trace.copies=1000{others} --out large"
    ));
    assert_eq!(
        [&large["sandboxes"]["completed"], &large["exec_s"]["count"]],
        [&json!(2000), &json!(14_000)]
    );
    assert!((large["cpu"]["core_seconds"].as_f64().unwrap() / work - 1000.0).abs() < 1e-3);
}

/// Makes both images as a user would, and packs the outer machine into `lab.cpio`.
fn equip(firecracker: &Path, kernel: &Path, script: &str) -> Desk {
    let desk = Desk::with(&[
        ("guest/bin/-odd", ODD),
        ("outer/init", INIT),
        ("outer/lab/session", SESSION),
        ("outer/lab/experiments", script),
        ("outer/lab/stays.toml", STAYS),
        ("outer/lab/pooled.toml", POOLED),
        ("outer/lab/fills.toml", FILLS),
        ("config.json", CONFIG),
        ("guest/etc/hosts", ""),
        ("outer/lab/plain.toml", PLAIN),
        ("outer/lab/jailed.toml", JAILED),
        ("outer/lab/both.toml", &[PLAIN, JAILED].concat()),
    ]);
    for script in ["guest/bin/-odd", "outer/init"] {
        fs::set_permissions(desk.path(script), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let copy = |from: &Path, to: &str| {
        fs::create_dir_all(desk.path(to).parent().unwrap()).unwrap();
        fs::copy(from, desk.path(to)).unwrap_or_else(|why| panic!("{}: {why}", from.display()));
    };
    let install = |program: &Path, root: &str, name: &str| {
        copy(program, &format!("{root}/bin/{name}"));
        let libraries = said(Command::new("ldd").arg(program));
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            copy(Path::new(library), &format!("{root}{library}"));
        }
    };
    for root in ["guest", "outer"] {
        install(Path::new("/bin/busybox"), root, "busybox");
        for applet in said(Command::new("/bin/busybox").arg("--list")).lines() {
            let _ = symlink("busybox", desk.path(&format!("{root}/bin/{applet}")));
        }
    }
    let _ = fs::remove_file(desk.path("outer/bin/mke2fs"));
    install(Path::new("/sbin/mke2fs"), "outer", "mke2fs");
    install(firecracker, "outer", "firecracker");
    install(&firecracker.with_file_name("jailer"), "outer", "jailer");
    install(&std::env::current_exe().unwrap(), "outer", "suite");
    install(Path::new(SIM), "outer", "sim");
    fs::create_dir_all(desk.path(&format!("outer{SIM}")).parent().unwrap()).unwrap();
    symlink("/bin/sim", desk.path(&format!("outer{SIM}"))).unwrap();
    // A server makes its minimal image and its guests' disks with these.
    for name in ["bash", "ldd", "mksquashfs", "lz4", "tail", "tar"] {
        let _ = fs::remove_file(desk.path(&format!("outer/bin/{name}")));
        install(&Path::new("/bin").join(name), "outer", name);
    }
    copy(&crate::served_real::web_server(&desk), "outer/lab/web");
    copy(&in_project("tests/lab/commands.toml"), "outer/lab/commands.toml");

    let version = kernel.file_name().unwrap().to_str().unwrap().strip_prefix("vmlinuz-").unwrap();
    let modules = kernel.with_file_name("../lib/modules").join(version);
    copy(kernel, &format!("outer/lab/boot/vmlinuz-{version}"));
    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new(&modules).into_iter().map(Result::unwrap) {
        let name = entry.file_name().to_str().unwrap().strip_suffix(".ko").map(String::from);
        files.extend(name.map(|name| (name, entry.into_path())));
    }
    // Each module comes after those that it needs. One that has no file is built in.
    let shared = "virtio virtio_ring virtio_blk";
    let outer = "virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci irqbypass ccp kvm kvm-amd";
    let inner = "virtio_mmio vsock vmw_vsock_virtio_transport_common vmw_vsock_virtio_transport \
                 squashfs overlay";
    let found = |names: &'static str| {
        shared.split(' ').chain(names.split(' ')).filter_map(|it| files.get_key_value(it))
    };
    for (number, (_, file)) in found(outer).enumerate() {
        copy(file, &format!("outer/modules/{number:02}.ko"));
    }
    for (name, file) in found(inner) {
        copy(file, &format!("outer/lab/lib/modules/{version}/{name}.ko"));
    }
    run(&desk, Command::new("tar").args(["cf", "guest.tar", "-C", "guest", "bin", "etc"]));
    for (root, out) in [("guest.tar", "from-archive"), ("guest", "from-folder")] {
        let mut image = desk
            .command(&format!("image {root} --config config.json --out outer/lab/{out} --kernel"));
        run(&desk, image.arg(kernel).arg("--modules").arg(&modules));
    }
    let pack =
        "cd outer && chmod -R a+rX . && find . | /bin/busybox cpio -o -H newc -R 0:0 >../lab.cpio";
    run(&desk, Command::new("sh").args(["-c", pack]));
    desk
}

fn run(desk: &Desk, command: &mut Command) {
    let status = command.current_dir(desk.path("")).stdin(Stdio::null()).status();
    assert!(status.as_ref().is_ok_and(|it| it.success()), "{command:?}: {status:?}");
}

fn said(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}
