//! Shell commands, as far as that needs no Linux guest. `lab.rs` has the rest.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::program::skip;
use crate::program::{Desk, in_project};

const TRACE: &str = "sandbox,op,start_s,end_s,cpu_s,command\na,exec,0,1,0.001,touch ran\n";

fn scenario(exec: &str) -> String {
    format!("nodes.n.cores = 1\n[workloads.w]\ncount = 1\nexec = {exec}")
}

#[test]
fn outside_a_linux_guest_a_command_is_refused_by_name_and_never_runs() {
    let told = scenario("{ command = 'touch ran', cpu = '1ms' }");
    let desk = Desk::with(&[("s.toml", &told), ("t.csv", TRACE)]);
    for (world, why) in [("process", "`process` runtime"), ("firecracker", "probe guest")] {
        let message = desk.error(&format!("run s.toml --on {world}"), 2);
        assert!(message.contains("`touch ran`") && message.contains(why), "{message}");
    }
    // A trace has its cost, so that much work is done in its place.
    let note = desk.error("replay t.csv --on process --out o", 0);
    assert!(note.contains("are not run on this machine"), "{note}");
    assert_eq!(desk.list("."), ["o", "s.toml", "t.csv"]);
}

#[test]
fn a_command_with_no_cost_is_refused_where_it_was_written() {
    let desk = Desk::with(&[
        ("s.toml", &scenario("[{ command = 'make' }]")),
        ("t.toml", "nodes.n.cores = 1\n[workloads.w]\ntrace = 't.csv'"),
        ("t.csv", include_str!("../cases/replay/unmeasured.csv")),
    ]);
    for (line, place) in [
        ("run s.toml", "s.toml:4:1"),
        ("twin s.toml --on process", "s.toml:4:1"),
        ("run s.toml --set workloads.w.exec.command=ls", "--set workloads.w.exec.command=ls"),
        ("run t.toml", "t.toml:3:1"),
        ("replay t.csv", "t.csv"),
    ] {
        let message = desk.error(line, 2);
        assert!(
            message.contains("not told") && message.contains(&format!("─ {place}")),
            "{message}"
        );
    }
}

#[test]
fn a_commands_text_goes_through_a_trace_unchanged() {
    let texts = ["-n 'a  b'", "=1+1", "'x' \"y\", z;\n\t# $(id)\r\n", " é "];
    let exec = format!("{{ command = {}, cpu = '1s' }}", json!(texts));
    let desk = Desk::with(&[("s.toml", &scenario(&exec))]);
    desk.json("run s.toml --record trace --out first");
    desk.json("replay first --record trace --out second");
    for folder in ["first", "second"] {
        let rows = desk.rows(&format!("{folder}/trace.csv"));
        let cells = rows.iter().filter(|row| row["op"] == "exec").map(|row| &row["command"]);
        // A spreadsheet must not run them.
        let unguarded = cells.map(|cell| cell.strip_prefix('\'').unwrap_or(cell));
        assert_eq!(unguarded.collect::<Vec<_>>(), texts, "{folder}");
    }
}

#[test]
fn a_command_that_no_shell_could_take_is_refused_at_its_line() {
    let long = format!("{{ command = '{}' }}", "x".repeat(65_537));
    let faults = [
        ("{ command = [] }", "lists no command"),
        ("[]", "lists no command"),
        ("{ command = ' ' }", "is empty"),
        ("{ command = 5 }", "must be text"),
        ("{ command = \"a\\u0000\" }", "zero byte"),
        ("[{ command = 'a', cpu = '1s' }]", "unknown key `cpu`"),
        (&long, "64 KiB"),
    ];
    for (exec, words) in faults {
        let message = Desk::with(&[("s.toml", &scenario(exec))]).error("run s.toml", 2);
        assert!(message.contains("s.toml:4:") && message.contains(words), "{message}");
    }
}

#[test]
fn a_stored_run_of_linux_guests_gives_the_same_results_and_costs() {
    let desk = Desk::with(&[]);
    desk.bring("tests/samples/real-linux-1", "o");
    let stored = desk.read("o/trace.csv");
    desk.json("journal check o");
    let reasons = desk.json("journal recover o")["reasons"].clone();
    assert_eq!(
        reasons,
        json!({ "crashed": 1, "command_failed": 1, "command_timeout": 2, "output_limit": 1 })
    );
    assert_eq!(desk.read("o/trace.csv"), stored);

    let rows = desk.rows("o/trace.csv");
    let work: f64 = rows.iter().filter_map(|row| row["cpu_s"].parse::<f64>().ok()).sum();
    // Without the time-outs, each command is replayed for as long as it ran.
    let replayed = desk.json("replay o/trace.csv")["cpu"]["core_seconds"].as_f64().unwrap();
    assert!((replayed / work - 1.0).abs() < 1e-6, "{replayed} is not {work}");
}

#[test]
fn the_stored_hosts_file_is_read() {
    let desk = Desk::with(&[("s.toml", "nodes.n.cores = 1\nworkloads.w.count = 1")]);
    std::fs::copy(in_project("tests/samples/hosts-1.toml"), desk.path("h.toml")).unwrap();
    // Only the first host has a node of this scenario, so no other is asked.
    assert_eq!(desk.json("run s.toml --on h.toml")["real"]["hosts"]["here"]["sandboxes"], 1);
}

#[test]
fn an_image_holds_the_root_and_each_module_after_those_it_needs() {
    if Command::new("unsquashfs").arg("-help").output().is_err() {
        return skip("an_image_holds_the_root_and_each_module", "it needs squashfs-tools");
    }
    let desk = Desk::with(&[
        ("-a root/etc/it's", "kept"),
        ("kernel", "\x7fELF kernel"),
        ("modules/a/virtio_mmio.ko", "\x7fELF\0depends=virtio-ring,built_in\0"),
        ("modules/b/virtio_ring.ko", "\x7fELF\0depends=\0"),
        ("modules/b/other.ko", "\x7fELF"),
    ]);
    let tool = |words: &[&str], input: &[u8]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(desk.path(""));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap().stdout
    };
    tool(&["tar", "cf", "root.tar", "-C", "./-a root", "etc"], b"");
    let packed = tool(&["gzip"], b"\x7fELF kernel");
    // One sector of set-up code follows the first, and then the payload at offset 0.
    let mut bz_image = vec![0; 1024];
    bz_image[0x1f1] = 1;
    bz_image[0x202..0x206].copy_from_slice(b"HdrS");
    bz_image[0x24c] = packed.len() as u8;
    std::fs::write(desk.path("bzImage"), [bz_image, packed].concat()).unwrap();

    for (root, kernel, out) in [("-a root", "kernel", "a"), ("root.tar", "bzImage", "b")] {
        let line = format!("image --kernel {kernel} --modules modules --out {out} --");
        assert!(desk.command(&line).arg(root).output().unwrap().status.success());
        assert_eq!(desk.read(&format!("{out}/vmlinux")), "\x7fELF kernel");
        let manifest = std::fs::read_to_string(in_project("tests/samples/image-1.json")).unwrap();
        assert_eq!(desk.read(&format!("{out}/image.json")), manifest);
        let file = format!("{out}/root.squashfs");
        assert_eq!(tool(&["unsquashfs", "-cat", &file, "etc/it's"], b""), b"kept");
    }
    let before = desk.list(".");
    for (line, words) in [
        ("root.tar --kernel kernel --out a", "exists"),
        ("kernel --kernel kernel --out c", "nor a tar archive"),
        ("root.tar --kernel root.tar --out c", "nor a bzImage"),
        (". --kernel kernel --out c", "within its own root"),
    ] {
        assert!(desk.error(&format!("image {line}"), 2).contains(words), "{line}");
    }
    assert_eq!(desk.list("."), before);
}
