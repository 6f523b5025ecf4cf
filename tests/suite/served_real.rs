//! `sim serve` on containers, or on microVMs if `SANDTABLE_TEST_KERNEL` names a kernel for them. Each
//! test says so if it is skipped because this host has none.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use sandtable_oci::Digest;
use serde_json::{Value, json};

use crate::program::{Desk, skip};
use crate::server::{Reply, Server, id};

pub const ONE_NODE: &str = "serve.linger = '20s'\nnodes.n.cores = 1\n\
    workloads.base = { cpu = 0.05, memory = '64MiB' }\n";
/// Each of the two nodes holds two sandboxes.
pub const TWO_NODES: &str = "serve.linger = '20s'\nnodes.n = { count = 2, cores = 1, max_sandboxes = 2 }\n\
    workloads.base = { cpu = 0.05, memory = '64MiB' }\n";
const POOL: &str =
    "pools.warm = { size = 1, cpu = 0.05, memory = '64MiB' }\nworkloads.pooled.pool = 'warm'\n";

/// The header that runs a command as root.
pub const AS_ROOT: [(&str, &str); 1] = [("authorization", "Basic cm9vdDo=")];

/// A folder with a scenario, and with all that a server and its nodes write.
pub struct Site(pub Desk);

/// Returns the kernel of the microVMs, if the tests are to use those.
pub fn kernel() -> Option<PathBuf> {
    std::env::var_os("SANDTABLE_TEST_KERNEL").map(PathBuf::from)
}

impl Site {
    /// Returns `None`, and says why, if containers cannot run on so many cores here.
    pub fn new(test: &str, scenario: &str) -> Option<Self> {
        static HAS_CONTAINERS: LazyLock<bool> =
            LazyLock::new(|| Desk::with(&[]).output("doctor --on container").status.success());
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        if kernel().is_none() && !*HAS_CONTAINERS {
            skip(test, "`sim doctor --on container` finds something lacking");
            return None;
        } else if cores < 2 && scenario.starts_with(TWO_NODES) {
            skip(test, "two nodes need two cores");
            return None;
        }
        let desk = Desk::with(&[("s.toml", scenario)]);
        fs::create_dir(desk.path("tmp")).unwrap();
        fs::set_permissions(desk.path(""), std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        Some(Self(desk))
    }

    pub fn serve(&self, words: &str) -> Server {
        let mut command = self.command("--on");
        match kernel() {
            // In the lab, the server after a crash takes long to start.
            Some(kernel) => {
                command.args(["firecracker", "--set=serve.linger=2m", "--kernel"]).arg(kernel)
            }
            None => command.arg("container"),
        };
        command.args(words.split_whitespace());
        Server::of(command)
    }

    /// Returns the command that serves, in the world that `words` name.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.0.command("serve s.toml --listen 127.0.0.1:0 --out o");
        command.args(words.split_whitespace());
        command.env("TMPDIR", self.0.path("tmp")).env("XDG_CACHE_HOME", self.0.path("cache"));
        command
    }

    /// Stops a server, and fails if any process, mount, cgroup or file of its nodes is left.
    pub fn stop(&self, server: Server) -> String {
        let processes = descendants(server.pid());
        let ours = cgroups(server.pid());
        let mut theirs: BTreeSet<_> = processes
            .iter()
            .flat_map(|pid| cgroups(*pid))
            .filter(|it| !ours.iter().any(|own| own.starts_with(it)))
            .collect();
        let said = server.stop();
        // An agent's other cgroups hold no process, but have its id in their names.
        let prefixes =
            Vec::from_iter(processes.iter().map(|it| format!("sandtable-container-{it}-")));
        let beneath = ours.iter().flat_map(|own| own.read_dir()).flatten().flatten();
        theirs.extend(
            beneath
                .filter(|it| {
                    prefixes.iter().any(|own| it.file_name().to_string_lossy().starts_with(own))
                })
                .map(|it| it.path()),
        );
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
        let left = json!({
            "processes": Vec::from_iter(processes.into_iter().filter(|pid| is_alive(*pid))),
            "mounts": mounts.matches(self.0.path("tmp").to_str().unwrap()).count(),
            "cgroups": Vec::from_iter(theirs.into_iter().filter(|it| it.exists())),
            "files": self.0.list("tmp"),
        });
        assert_eq!(
            left,
            json!({ "processes": [], "mounts": 0, "cgroups": [], "files": [] }),
            "{said}"
        );
        said
    }
}

pub fn children(pid: u32) -> Vec<u32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

pub fn descendants(pid: u32) -> Vec<u32> {
    children(pid).into_iter().flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

pub fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// Returns the folders of a process's cgroups, in either version.
pub fn cgroups(pid: u32) -> Vec<PathBuf> {
    let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let folder = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        Some(format!("/sys/fs/cgroup/{controllers}{path}").into())
    };
    lines.lines().filter_map(folder).collect()
}

pub fn kill_9(pid: u32) {
    assert!(Command::new("sh").args(["-c", &format!("kill -9 {pid}")]).status().unwrap().success());
}

pub fn eventually(what: &str, mut is_true: impl FnMut() -> bool) {
    // The lab emulates its processor.
    let deadline = Instant::now() + Duration::from_secs(if kernel().is_some() { 300 } else { 60 });
    while !is_true() {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn create(server: &Server, mut body: Value) -> Value {
    body.as_object_mut().unwrap().entry("templateID").or_insert("base".into());
    let reply = server.api("POST /v2/sandboxes", body);
    assert_eq!(reply.status, 201, "{}", reply.text());
    reply.json()
}

/// Runs a line of shell that must succeed, and returns its standard output.
pub fn output(server: &Server, sandbox: &Value, line: &str) -> String {
    let events = server.run(sandbox, line);
    assert!(events.iter().any(|event| event["end"]["exitCode"] == 0), "{line}: {events:?}");
    let chunks = events.iter().filter_map(|event| event["data"]["stdout"].as_str());
    String::from_utf8(chunks.flat_map(|chunk| STANDARD.decode(chunk).unwrap()).collect()).unwrap()
}

/// Calls the control plane about a sandbox, as in `POST /pause`.
pub fn about(server: &Server, sandbox: &Value, line: &str, body: Value) -> Reply {
    let (method, rest) = line.split_once(' ').unwrap_or((line, ""));
    server.api(&format!("{method} /sandboxes/{}{rest}", id(sandbox)), body)
}

#[test]
fn a_run_is_measured_and_keeps_no_secret() {
    let Some(site) = Site::new("a_run_is_measured", ONE_NODE) else { return };
    let server = site.serve("");
    let sandbox = create(&server, json!({ "envVars": { "WORD": "sesame" } }));
    assert_eq!(
        output(&server, &sandbox, "echo $WORD $USER $PWD; sleep 0.5"),
        "sesame user /home/user\n"
    );
    assert_eq!(
        server.run(&sandbox, "for ((i = 0; i < 100000; i++)); do :; done; exit 3")[1]["end"]["exitCode"],
        3
    );
    let health = server.request("GET /health", &[], b"");
    assert!(!health.headers.contains_key(sandtable_e2b::SIMULATED));
    assert!(!server.request("GET /", &[], b"").text().to_lowercase().contains("simulated"));
    assert!(
        about(&server, &sandbox, "GET /metrics", Value::Null).json()[0]["memUsed"].as_u64()
            > Some(0)
    );
    let key = server.key.clone();
    assert!(site.stop(server).contains("only this machine's shell"));

    let rows = site.0.rows("o/trace.csv");
    let [sleep, spin] = [1, 2].map(|at| {
        ["cpu_s", "wait_s", "exit_status"].map(|it| rows[at][it].parse::<f64>().unwrap())
    });
    assert!(sleep[1] >= 0.4 && sleep[0] < spin[0] && spin[2] == 3.0, "{rows:?}");
    // The sandbox's own start and stop take far less than the loop, which counts once.
    let summary: Value = site.0.read("o/summary.json").parse().unwrap();
    let beside = summary["cpu"]["core_seconds"].as_f64().unwrap() - sleep[0] - spin[0];
    assert!((0.0..spin[0]).contains(&beside), "{beside} beside {rows:?}");
    let files = site.0.read("o/trace.csv") + &site.0.read("o/journal.jsonl");
    for secret in ["sesame", "WORD", &key, sandbox["envdAccessToken"].as_str().unwrap()] {
        assert!(!files.contains(secret), "{secret}");
    }
    site.0.json("journal check o");
    assert_eq!(site.0.json("replay o --out again")["sandboxes"]["requested"], 1);
    site.0.json("compare again o");
    assert!(site.0.output("trace fit o/trace.csv --out fitted.toml").status.success());
}

#[test]
fn a_timeout_kills_the_command_and_a_limit_harms_only_its_sandbox() {
    let Some(site) = Site::new("a_timeout_kills_the_command", ONE_NODE) else { return };
    let server = site.serve("--set serve.disk=16MiB --set serve.processes=16");
    let [sandbox, neighbour] = [(); 2].map(|()| server.create("base"));
    let late =
        Reply::read(server.start_command(&sandbox, "sleep 600", &[("connect-timeout-ms", "300")]));
    assert_eq!(late.events().pop().unwrap()["code"], "deadline_exceeded");
    eventually("the command was killed", || {
        output(&server, &sandbox, "cat /proc/*/comm; true").lines().all(|it| it != "sleep")
    });
    assert_eq!(output(&server, &sandbox, "head -c 17M /dev/zero >big; echo $?; rm big"), "1\n");
    assert_eq!(output(&server, &sandbox, "tail /dev/zero; echo $?"), "137\n");
    // Nobody reads this output, so its command stalls.
    let _flood = server.start_command(&sandbox, "cat /dev/zero", &[]);
    let _bomb = server.start_command(&sandbox, "f() { f | f & }; f; sleep 600", &[]);
    assert_eq!(output(&server, &neighbour, "echo well"), "well\n");
    site.stop(server);
}

#[test]
fn what_a_container_cannot_do_is_refused_by_name() {
    let site = Site::new("what_a_container_cannot_do", ONE_NODE);
    let Some(site) = site.filter(|_| kernel().is_none()) else { return };
    assert!(site.0.error("serve s.toml --on container --speed 2", 2).contains("--speed"));
    assert!(site.0.error("serve s.toml --on process", 2).contains("`process` runtime"));
    let server = site.serve("");
    let sandbox = create(&server, json!({ "network": { "denyOut": ["0.0.0.0/0"] } }));
    for (reply, word) in [
        (about(&server, &sandbox, "POST /snapshots", json!({ "memory": true })), "memory"),
        (about(&server, &sandbox, "POST /pause", json!({ "memory": false })), "only the files"),
    ] {
        assert!(
            reply.status == 501
                && reply.text().contains(word)
                && reply.text().contains("container"),
            "{}",
            reply.text()
        );
    }
    // No layer can hold a file with this name.
    output(&server, &sandbox, "touch .wh.x");
    about(&server, &sandbox, "POST /snapshots", json!({}));
    assert_eq!(output(&server, &sandbox, "ls .wh.x"), ".wh.x\n");
    site.stop(server);
}

#[test]
fn a_signature_opens_one_file_of_one_sandbox() {
    let Some(site) = Site::new("a_signature_opens_one_file", ONE_NODE) else { return };
    let server = site.serve("");
    let [one, other] = [(); 2].map(|()| server.create("base"));
    let url = |sandbox: &Value, operation: &str, expiry: u64| {
        let text =
            format!("f:{operation}::{}:{expiry}", sandbox["envdAccessToken"].as_str().unwrap());
        let hex = Digest::of(text.as_bytes()).hex().to_string();
        let hash: Vec<_> =
            (0..32).map(|at| u8::from_str_radix(&hex[2 * at..][..2], 16).unwrap()).collect();
        let signature = STANDARD_NO_PAD.encode(hash).replace('+', "%2B");
        format!("/files?path=f&signature=v1_{signature}&signature_expiration={expiry}")
    };
    let status = |line: String| server.request(&line, &[], b"text").status;
    let later = 1 << 40;
    assert_eq!(status(format!("POST {}", url(&one, "write", later))), 200);
    assert_eq!(
        server.request(&format!("GET {}", url(&one, "read", later)), &[], b"").text(),
        "text"
    );
    assert_eq!(status(format!("GET {}", url(&other, "read", later))), 404);
    assert_eq!(status(format!("POST {}", url(&one, "read", later))), 401);
    assert_eq!(status(format!("GET {}", url(&one, "read", 1))), 401);
    assert_eq!(status(format!("GET {}", url(&one, "read", later).replace("=f&", "=g&"))), 401);
    site.stop(server);
}

/// This replies with the request that it got, or else changes protocols and echoes.
const WEB_SERVER: &str = r#"
use std::io::{Read, Write};
fn main() {
    for mut stream in std::net::TcpListener::bind("127.0.0.1:8000").unwrap().incoming().flatten() {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push((&stream).bytes().next().unwrap().unwrap());
        }
        if head.starts_with(b"GET /echo") {
            stream.write_all(b"HTTP/1.1 101 Go\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n").unwrap();
            let _ = std::io::copy(&mut &stream, &mut &stream);
        } else {
            stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &head[..]].concat()).unwrap();
        }
    }
}"#;

/// Builds that program, unless the machine has no compiler and `SANDTABLE_TEST_WEB_SERVER` names it.
pub fn web_server(desk: &Desk) -> PathBuf {
    std::env::var_os("SANDTABLE_TEST_WEB_SERVER").map(PathBuf::from).unwrap_or_else(|| {
        fs::write(desk.path("web.rs"), WEB_SERVER).unwrap();
        let mut rustc = Command::new("rustc");
        rustc.args(["web.rs", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
        assert!(rustc.current_dir(desk.path("")).status().unwrap().success());
        desk.path("web")
    })
}

#[test]
fn a_port_is_reached_by_its_host_or_its_headers() {
    let Some(site) = Site::new("a_port_is_reached", ONE_NODE) else { return };
    let server = site.serve("");
    let sandbox = create(
        &server,
        json!({ "network": { "allowPublicTraffic": false, "maskRequestHost": "a.test:${PORT}" } }),
    );
    let [token, traffic, domain] =
        ["envdAccessToken", "trafficAccessToken", "domain"].map(|it| sandbox[it].as_str().unwrap());
    let (envd, host) =
        (format!("49983-{}.{domain}", id(&sandbox)), format!("8000-{}.{domain}", id(&sandbox)));
    let program = fs::read(web_server(&site.0)).unwrap();
    assert_eq!(
        server
            .request(
                "POST /files?path=web",
                &[("host", &envd), ("x-access-token", token)],
                &program
            )
            .status,
        200
    );
    let by_host =
        [("host", &*host), ("e2b-traffic-access-token", traffic), ("x-api-key", &server.key)];
    assert_eq!(server.request("GET /", &by_host, b"").status, 502);
    output(&server, &sandbox, "chmod +x web; ./web &");
    eventually("the program listened", || server.request("GET /", &by_host, b"").status == 200);

    let seen = server.request("GET /metrics?a=b", &by_host, b"").text();
    assert!(
        seen.starts_with("GET /metrics?a=b ")
            && seen.contains("\nhost: a.test:8000\r")
            && !seen.contains(traffic)
            && !seen.contains(&server.key),
        "{seen}"
    );
    let by_headers = [("e2b-sandbox-id", id(&sandbox)), ("e2b-sandbox-port", "8000"), by_host[1]];
    assert_eq!(server.request("GET /", &by_headers, b"").status, 200);
    assert_eq!(server.request("GET /", &by_host[..1], b"").status, 403);

    let mut stream =
        std::net::TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
    write!(stream, "GET /echo HTTP/1.1\r\nhost: {host}\r\ne2b-traffic-access-token: {traffic}\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n").unwrap();
    let (mut head, mut byte, mut echo) = (Vec::new(), [0], [0; 4]);
    while !head.ends_with(b"\r\n\r\n") {
        stream.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    assert!(head.starts_with(b"HTTP/1.1 101"));
    stream.write_all(b"ping").and_then(|()| stream.read_exact(&mut echo)).unwrap();
    assert_eq!(&echo, b"ping");
    site.stop(server);
}

#[test]
fn work_outside_commands_counts_after_a_new_timeout_and_in_a_pool() {
    for template in ["base", "pooled"] {
        let Some(site) = Site::new("work_outside_commands", &[ONE_NODE, POOL].concat()) else {
            return;
        };
        let (server, spin) = (site.serve(""), "for ((i = 0; i < 50000; i++)); do :; done");
        let sandbox = server.create(template);
        output(&server, &sandbox, spin);
        assert_eq!(about(&server, &sandbox, "POST /timeout", json!({ "timeout": 99 })).status, 204);
        // A process that outlives its command says how much CPU time it has used.
        let told = "TIMEFORMAT=%3U; mkfifo go told; (read <go; { time ({spin}); } 2>told) >/dev/null 2>&1 &";
        output(&server, &sandbox, &told.replace("{spin}", spin));
        let apart: f64 = output(&server, &sandbox, "echo >go; cat told").trim().parse().unwrap();
        about(&server, &sandbox, "DELETE", Value::Null);
        // A pool's next request waits for the reset.
        server.create(template);
        site.stop(server);
        let rows = site.0.rows("o/trace.csv");
        let commands: f64 = rows.iter().filter_map(|row| row["cpu_s"].parse::<f64>().ok()).sum();
        let summary: Value = site.0.read("o/summary.json").parse().unwrap();
        let all = summary["cpu"]["core_seconds"].as_f64().unwrap();
        assert!(all >= commands + apart, "{template}: {all} of {commands} and {apart}");
    }
}

#[test]
fn a_pool_hands_out_nothing_of_the_last_user() {
    let Some(site) = Site::new("a_pool_hands_out_nothing", &[ONE_NODE, POOL].concat()) else {
        return;
    };
    let server = site.serve("");
    let first = create(&server, json!({ "templateID": "pooled", "envVars": { "WORD": "sesame" } }));
    assert_eq!(output(&server, &first, "touch mine; sleep 600 & echo $WORD"), "sesame\n");
    assert_eq!(about(&server, &first, "POST /pause", json!({})).status, 204);
    about(&server, &first, "DELETE", Value::Null);
    let second = server.create("pooled");
    assert_eq!(
        output(&server, &second, "ls; echo \"[$WORD]\"; grep -l sleep /proc/*/comm; true"),
        "[]\n"
    );
    site.stop(server);
}

#[test]
fn a_child_on_another_node_pulls_its_files() {
    let Some(site) = Site::new("a_child_on_another_node", TWO_NODES) else { return };
    let server = site.serve("");
    let parent = create(&server, json!({ "envVars": { "WORD": "sesame" } }));
    output(&server, &parent, "echo kept >file; rm /usr/bin/tail 2>/dev/null; true");
    let children =
        about(&server, &parent, "POST /fork", json!({ "count": 3, "timeout": 600 })).json();
    let children: Vec<_> = children.as_array().unwrap().iter().map(|it| &it["sandbox"]).collect();
    assert_eq!(
        children.iter().filter(|it| it["clientID"] != parent["clientID"]).count(),
        2,
        "{children:?}"
    );
    for child in children {
        assert_eq!(output(&server, child, "cat file; echo $WORD"), "kept\nsesame\n");
    }
    site.stop(server);
}

#[test]
fn a_layer_is_fetched_before_its_first_create_and_evicted_for_another() {
    let scenario =
        format!("{ONE_NODE}workloads.other = {{ cpu = 0.05 }}\nserve.images.other = './other.tar'");
    let Some(site) = Site::new("a_layer_is_fetched", &scenario) else { return };
    let store = sandtable_oci::Store::open(&site.0.path("store")).unwrap();
    let minimal = store.minimal().unwrap();
    let tar = fs::File::create(site.0.path("other.tar")).unwrap();
    sandtable_oci::flatten(&minimal.layers, tar, &Default::default()).unwrap();
    assert!(
        Command::new("tar")
            .args(["-rf", "other.tar", "s.toml"])
            .current_dir(site.0.path(""))
            .status()
            .unwrap()
            .success()
    );
    // The cache holds either image, and not both.
    let larger = fs::metadata(site.0.path("other.tar")).unwrap().len().max(minimal.layers[0].size);
    let server = site.serve(&format!("--set nodes.n.cache={larger}B"));
    for (earlier, (template, has_the_file)) in
        [("base", "no"), ("base", "no"), ("other", "yes"), ("base", "no")].into_iter().enumerate()
    {
        let sandbox = server.create(template);
        assert_eq!(
            output(&server, &sandbox, "test -f /s.toml && echo yes || echo no").trim(),
            has_the_file
        );
        about(&server, &sandbox, "DELETE", Value::Null);
        // A layer that is still in use cannot be evicted.
        eventually("it ended", || site.0.read("o/trace.csv").matches(",stop,").count() > earlier);
    }
    site.stop(server);
    let journal = site.0.read("o/journal.jsonl");
    assert_eq!(
        [r#""task":{"transfer":{"fetch""#, r#""task":{"transfer":{"evict""#]
            .map(|it| journal.lines().filter(|line| line.contains(it)).count()),
        [3, 2]
    );
}

#[test]
fn a_restart_finds_all_that_a_killed_server_had() {
    let Some(site) = Site::new("a_restart_finds_all", &[ONE_NODE, POOL].concat()) else { return };
    let server = site.serve("");
    let body = |template| json!({ "templateID": template, "timeout": 900, "metadata": { "a": "b" }, "envVars": { "WORD": "sesame" } });
    let all @ [running, paused, pooled] =
        &["base", "base", "pooled"].map(|it| create(&server, body(it)));
    all.iter().for_each(|it| _ = output(&server, it, "echo $E2B_SANDBOX_ID >file; sleep 600 &"));
    let snapshot = about(&server, running, "POST /snapshots", json!({ "name": "kept" })).json();
    about(&server, paused, "POST /pause", json!({}));
    about(&server, pooled, "POST /timeout", json!({ "timeout": 2000 }));
    // The node answers this after it has taken the new deadline.
    output(&server, pooled, "true");
    let details =
        |server: &Server| all.each_ref().map(|it| about(server, it, "GET", Value::Null).json());
    let (before, orphans) = (details(&server), descendants(server.pid()));
    drop(server);

    let server = site.serve("");
    let millisecond = |it: &Value| {
        it["endAt"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
    };
    for (before, after) in before.iter().zip(&details(&server)) {
        for key in [
            "sandboxID",
            "envdAccessToken",
            "templateID",
            "metadata",
            "state",
            "startedAt",
            "memoryMB",
        ] {
            assert_eq!(before[key], after[key], "{key} of {after}");
        }
        assert!(
            before["state"] == "paused" || millisecond(before).abs_diff(millisecond(after)) < 5000
        );
    }
    assert_eq!(about(&server, paused, "POST /connect", json!({ "timeout": 600 })).status, 201);
    for sandbox in all {
        let seen = output(&server, sandbox, "cat file; echo $WORD; cat /proc/*/comm | grep sleep");
        assert_eq!(seen, format!("{}\nsesame\nsleep\n", id(sandbox)));
    }
    assert_eq!(server.api("GET /snapshots", Value::Null).json(), json!([snapshot]));
    assert_eq!(
        output(&server, &server.create("kept"), "cat file; echo $WORD"),
        format!("{}\nsesame\n", id(running))
    );
    about(&server, pooled, "DELETE", Value::Null);
    assert_eq!(output(&server, &server.create("pooled"), "ls; echo \"[$WORD]\""), "[]\n");
    assert!(site.stop(server).contains("took over 3 sandboxes and 1 snapshot"));
    eventually("the first server's processes ended", || !orphans.iter().copied().any(is_alive));
    site.0.json("journal check o");
    assert_eq!(site.0.json("replay o --out again")["sandboxes"]["requested"], 5);
}

#[test]
fn sandboxes_end_when_no_server_comes_back() {
    let Some(site) = Site::new("sandboxes_end_when_no_server", ONE_NODE) else { return };
    let server = site.serve("--set serve.linger=1s");
    output(&server, &server.create("base"), "sleep 600 &");
    let orphans = descendants(server.pid());
    drop(server);
    eventually("the sandbox ended", || !orphans.iter().copied().any(is_alive));
    let server = site.serve("");
    assert_eq!(server.api("GET /v2/sandboxes", Value::Null).json(), json!([]));
    site.stop(server);
}

#[test]
fn a_lost_node_fails_only_its_own_sandboxes_and_rejoins() {
    let Some(site) = Site::new("a_lost_node_fails_only", TWO_NODES) else { return };
    let server = site.serve("");
    let all = [(); 4].map(|()| server.create("base"));
    let agent = children(server.pid())[0];
    let orphans = descendants(agent);
    kill_9(agent);
    let survivors = || {
        all.iter()
            .filter(|it| about(&server, it, "GET", Value::Null).status == 200)
            .collect::<Vec<_>>()
    };
    eventually("two sandboxes failed", || survivors().len() == 2);
    assert_eq!(survivors()[0]["clientID"], survivors()[1]["clientID"]);
    // The other node is full, so this waits for the lost one.
    let new = server.create("base");
    assert_ne!(new["clientID"], survivors()[0]["clientID"]);
    survivors()
        .into_iter()
        .chain([&new])
        .for_each(|it| assert_eq!(output(&server, it, "echo well"), "well\n"));
    eventually("the failed sandboxes were destroyed", || !orphans.iter().copied().any(is_alive));
    site.stop(server);
    site.0.json("journal check o");
    assert!(site.0.read("o/trace.csv").matches("node_lost").count() == 2);
}

#[test]
fn a_scenarios_own_load_runs_beside_the_clients() {
    let load = "workloads.load = { count = 3, cpu = 0.05, memory = '64MiB', exec.cpu = '10ms' }";
    let Some(site) = Site::new("a_scenarios_own_load", &[ONE_NODE, load].concat()) else { return };
    let server = site.serve("");
    assert_eq!(output(&server, &server.create("load"), "echo well"), "well\n");
    eventually("the load ended", || {
        server
            .request("GET /metrics", &[], b"")
            .text()
            .lines()
            .any(|it| it.contains("\"completed\"") && it.ends_with(" 3"))
    });
    site.stop(server);
    site.0.json("journal check o");
}

/// Four clients go through `LIFECYCLES` in all, each with a random end. In every 500, the node's
/// agent and the server are each killed once.
#[test]
#[ignore = "it takes minutes"]
fn many_lifecycles_with_random_kills_leave_nothing() {
    let Some(site) = Site::new("many_lifecycles", &[ONE_NODE, POOL].concat()) else { return };
    let count: u64 = std::env::var("LIFECYCLES").map_or(10_000, |it| it.parse().unwrap());
    let live = |server: &Server, number: u64| {
        let draw = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        let body = json!({ "templateID": if draw.is_multiple_of(5) { "pooled" } else { "base" }, "timeout": 2 });
        if draw.is_multiple_of(7) {
            return drop(server.send(
                "POST /v2/sandboxes",
                &[("x-api-key", &server.key)],
                body.to_string().as_bytes(),
            ));
        }
        let sandbox = server.api("POST /v2/sandboxes", body).json();
        if sandbox["sandboxID"].is_null() {
            return;
        }
        let _running = server.start_command(&sandbox, "echo x >file; cat /dev/zero", &[]);
        match draw / 35 % 16 {
            0 => return,
            1 | 2 => drop(about(server, &sandbox, "POST /pause", json!({}))),
            3 => drop(about(server, &sandbox, "POST /fork", json!({ "timeout": 1 }))),
            4..8 => drop(server.run(&sandbox, "kill -9 -1")),
            _ => {}
        }
        about(server, &sandbox, "DELETE", Value::Null);
    };
    let (mut server, mut processes, mut folders) =
        (site.serve(""), BTreeSet::new(), BTreeSet::new());
    for first in (0..count).step_by(250) {
        let mut take_note = |server: &Server| {
            let found = descendants(server.pid());
            folders.extend(found.iter().flat_map(|pid| cgroups(*pid)));
            processes.extend(found.into_iter().filter_map(|pid| Some((pid, started(pid)?))));
        };
        std::thread::scope(|scope| {
            for client in 0..4 {
                let (server, numbers) = (&server, first + client..count.min(first + 250));
                scope.spawn(move || numbers.step_by(4).for_each(|number| live(server, number)));
            }
            std::thread::sleep(Duration::from_millis(300 + first % 700));
            take_note(&server);
            children(server.pid()).into_iter().take(usize::from(first % 500 == 0)).for_each(kill_9);
        });
        take_note(&server);
        if first % 500 != 0 {
            drop(server);
            server = site.serve("");
        }
    }
    assert_eq!(output(&server, &server.create("base"), "echo well"), "well\n");
    let ours = cgroups(server.pid());
    site.stop(server);
    println!(
        "{count} lifecycles; {} processes and {} cgroups were sampled",
        processes.len(),
        folders.len()
    );
    processes.retain(|(pid, start)| is_alive(*pid) && started(*pid).as_ref() == Some(start));
    folders.retain(|folder| folder.exists() && !ours.iter().any(|own| own.starts_with(folder)));
    assert_eq!((processes, folders), Default::default());
}

/// Returns when a process started, which tells it from a later one with its id.
fn started(pid: u32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.split(' ').nth(19).map(String::from)
}
