//! What only the microVMs of `sim serve` do. These tests need `SANDTABLE_TEST_KERNEL`, and a KVM on
//! which Linux boots, such as that of the [lab](crate::lab).

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::program::{Desk, skip};
use crate::served_real::*;
use crate::server::{Reply, Server, id};

/// A process whose count lies only in its memory. Asked through a pipe, it counts one up.
const COUNTER: &str =
    "mkfifo ask tell; (n=40; while read <ask; do echo $((++n)) >tell; done) &>/dev/null &";
const COUNT: &str = "echo >ask; cat tell";

fn site(test: &str, scenario: &str) -> Option<Site> {
    if kernel().is_none() {
        skip(test, "it needs a Linux guest; set SANDTABLE_TEST_KERNEL, or use the lab");
    }
    kernel().and_then(|_| Site::new(test, scenario))
}

/// Returns the server's Firecracker processes.
fn vmms(server: &Server) -> Vec<u32> {
    let is_one = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/comm"))
            .is_ok_and(|it| it.starts_with("firecracker"))
    };
    descendants(server.pid()).into_iter().filter(is_one).collect()
}

/// Counts the microVMs that map a snapshot's memory, and the files that they map.
fn restored_and_their_files(server: &Server) -> (usize, usize) {
    let mapped = |pid: &u32| {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let line = maps.lines().find(|line| line.contains("/memory"))?;
        Some(line.split_whitespace().nth(4).unwrap().to_owned())
    };
    let files: Vec<_> = vmms(server).iter().filter_map(mapped).collect();
    (files.len(), BTreeSet::from_iter(&files).len())
}

fn fork(server: &Server, parent: &Value, count: u32) -> Vec<Value> {
    let reply = about(server, parent, "POST /fork", json!({ "count": count, "timeout": 3600 }));
    assert!(reply.status == 201 && !reply.text().contains("\"error\""), "{}", reply.text());
    reply.json().as_array().unwrap().iter().map(|it| it["sandbox"].clone()).collect()
}

fn resume(server: &Server, sandbox: &Value) {
    let reply = about(server, sandbox, "POST /connect", json!({ "timeout": 3600 }));
    assert_eq!(reply.status, 201, "{}", reply.text());
}

fn assert_has_the_time(server: &Server, sandbox: &Value) {
    let before = jiff::Timestamp::now().as_second();
    let theirs: i64 = output(server, sandbox, "date +%s").trim().parse().unwrap();
    // The time is sent while the guest is still reading its first pages.
    assert!(
        (before - 3..=jiff::Timestamp::now().as_second()).contains(&theirs),
        "{before} {theirs}"
    );
}

#[test]
fn a_paused_guest_gives_its_memory_back_and_resumes_with_its_processes_and_its_streams() {
    let Some(site) = site("a_paused_guest_gives_its_memory_back", ONE_NODE) else { return };
    let server = site.serve("");
    let sandbox = server.create("base");
    output(&server, &sandbox, COUNTER);
    assert_eq!(output(&server, &sandbox, COUNT), "41\n");
    let waiting = server.start_command(&sandbox, "mkfifo go; cat go; exit 7", &[]);
    output(&server, &sandbox, "until test -p go; do sleep 0.1; done");

    assert_eq!(about(&server, &sandbox, "POST /pause", json!({})).status, 204);
    assert_eq!(vmms(&server), [0; 0]);
    std::thread::sleep(std::time::Duration::from_secs(5));
    resume(&server, &sandbox);
    assert_eq!(output(&server, &sandbox, COUNT), "42\n");
    assert_has_the_time(&server, &sandbox);

    // The command began before the pause, and its client hears the end after a snapshot too.
    assert_eq!(about(&server, &sandbox, "POST /snapshots", json!({ "name": "kept" })).status, 201);
    output(&server, &sandbox, "echo late >go");
    let events = Reply::read(waiting).events();
    assert!(events.iter().any(|it| it["end"]["exitCode"] == 7), "{events:?}");
    assert_eq!(output(&server, &sandbox, COUNT), "43\n");
    about(&server, &sandbox, "DELETE", Value::Null);
    assert_eq!(output(&server, &server.create("kept"), COUNT), "43\n");
    site.stop(server);
    site.0.json("journal check o");
    assert_eq!(site.0.json("replay o --out again")["sandboxes"]["requested"], 2);
}

#[test]
fn children_on_any_node_keep_processes_and_have_their_own_entropy_clock_and_id() {
    let Some(site) = site("children_on_any_node_keep_processes", TWO_NODES) else { return };
    let server = site.serve("");
    let parent = server.create("base");
    output(&server, &parent, COUNTER);
    let children = fork(&server, &parent, 3);
    assert_eq!(children.iter().filter(|it| it["clientID"] != parent["clientID"]).count(), 2);
    let mut drawn = BTreeSet::new();
    for sandbox in children.iter().chain([&parent]) {
        drawn.insert(output(&server, sandbox, "head -c 16 /dev/urandom | od -An -tx1"));
        assert_eq!(output(&server, sandbox, COUNT), "41\n");
        assert_eq!(output(&server, sandbox, "echo $E2B_SANDBOX_ID").trim(), id(sandbox));
        assert_has_the_time(&server, sandbox);
    }
    assert_eq!(drawn.len(), 4);

    // The children of one node map one file, so that is one file for each of the two nodes.
    assert_eq!(restored_and_their_files(&server), (3, 2));
    site.stop(server);
}

#[test]
fn a_guest_has_real_users_and_a_kernel_whose_panic_ends_only_itself() {
    let Some(site) = site("a_guest_has_real_users", ONE_NODE) else { return };
    let server = site.serve("--set workloads.base.restore=true");
    let [one, other] = [(); 2].map(|()| server.create("base"));
    let own = "touch mine; touch /etc/theirs 2>/dev/null; echo $? $(id -u) $(ls /sys/class/net)";
    assert_eq!(output(&server, &one, own), "1 1000 lo\n");
    assert_eq!(output(&server, &other, "ls"), "");
    assert_eq!(restored_and_their_files(&server), (2, 1));
    Reply::read(server.start_command(&one, "echo c >/proc/sysrq-trigger", &AS_ROOT));
    eventually("it failed", || about(&server, &one, "GET", Value::Null).status == 404);
    assert_eq!(output(&server, &other, "echo well"), "well\n");
    site.stop(server);
}

#[test]
fn a_server_says_what_its_microvms_lack_and_leaves_nothing() {
    let hosts =
        "hosts.a = { runtime = 'firecracker', nodes = 'n-0' }\nhosts.b.runtime = 'container'";
    let desk = Desk::with(&[("s.toml", ONE_NODE), ("mixed.toml", hosts)]);
    for (words, status, said) in [
        ("--on container --kernel k", 2, "needs `--on firecracker`"),
        ("--hosts mixed.toml", 2, "one runtime"),
    ] {
        assert!(desk.error(&format!("serve s.toml {words}"), status).contains(said), "{words}");
    }
    let Some(site) = site("a_server_says_what_its_microvms_lack", ONE_NODE) else { return };
    fs::create_dir(site.0.path("none")).unwrap();
    fs::write(site.0.path("none/other.ko"), "").unwrap();
    let mut serve = site
        .0
        .command("serve s.toml --listen 127.0.0.1:0 --on firecracker --modules none --kernel");
    let said =
        serve.arg(kernel().unwrap()).env("TMPDIR", site.0.path("tmp")).output().unwrap().stderr;
    assert!(
        String::from_utf8_lossy(&said).contains("cannot mount the image"),
        "{}",
        String::from_utf8_lossy(&said)
    );
    assert_eq!(site.0.list("tmp"), [""; 0]);
}
