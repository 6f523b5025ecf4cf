//! `sim serve --proxy`, with our own server behind it.

use std::collections::BTreeMap;
use std::io::Read;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::program::{Desk, Row, number};
use crate::server::{Reply, Server, id};

/// Starts a server, which writes to `o`, and a proxy in front of it, which writes to `p`.
fn start(cores: u32, keys: &str, flags: &str) -> (Desk, Server, Server) {
    let desk = Desk::with(&[(
        "s.toml",
        &format!("workloads.agent = {{}}\nnodes.n.cores = {cores}\n{keys}"),
    )]);
    let server = Server::start(&desk, "s.toml");
    let proxy = in_front_of(&desk, &server, flags);
    (desk, server, proxy)
}

fn in_front_of(desk: &Desk, server: &Server, flags: &str) -> Server {
    let line = format!("serve --proxy {} --listen 127.0.0.1:0 --out p {flags}", server.url);
    let mut proxy = Server::of(server.client(desk, line.trim()));
    assert_eq!(std::mem::replace(&mut proxy.key, server.key.clone()), "");
    proxy
}

/// Returns the requests of each sandbox in order, by its id or else by how its create ended.
fn requests(desk: &Desk, trace: &str) -> BTreeMap<String, Vec<String>> {
    let (mut rows, mut names, mut all) =
        (desk.rows(trace), BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    let start = |row: &Row| row["start_s"].parse::<f64>().unwrap();
    rows.sort_by(|a, b| start(a).total_cmp(&start(b)));
    for row in rows {
        let name = names
            .entry(row["sandbox"].clone())
            .or_insert(format!("{}{}", row["e2b_id"], row["outcome"]));
        let cells =
            ["workload", "op", "outcome", "ttl_s", "on_timeout", "snapshot", "step", "exit_status"];
        all.entry(name.clone()).or_default().push(cells.map(|it| &*row[it]).join(" "));
    }
    all
}

/// Starts a command that never ends, and returns once its first event has come through.
fn endless(proxy: &Server, sandbox: &Value) -> TcpStream {
    let (mut stream, mut seen) = (proxy.start_command(sandbox, "sleep infinity", &[]), Vec::new());
    while !seen.ends_with(b"}}}") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        seen.extend(byte);
    }
    stream
}

fn wait_for(desk: &Desk, trace: &str, text: &str) {
    while !desk.read(trace).contains(text) {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

#[test]
fn the_proxy_records_the_requests_that_the_server_does() {
    let (desk, server, proxy) =
        start(9, "serve.rules = [{ pattern = 'SECRET', exit_code = 3 }]", "");
    let new = json!({
        "templateID": "agent", "timeout": 900, "metadata": { "k": "SECRET" }, "envVars": { "K": "SECRET" },
        "autoPause": true, "autoResume": { "enabled": true },
    });
    let created = proxy.api("POST /v2/sandboxes", new);
    assert_eq!(created.headers["x-sandtable-simulated"], "true");
    let parent = created.json();
    let call = |action: &str, body: Value| {
        let reply = proxy.api(&format!("POST /sandboxes/{}/{action}", id(&parent)), body);
        assert!(reply.status < 300, "{action}: {}", reply.text());
        reply
    };
    assert_eq!(proxy.run(&parent, "echo SECRET")[1]["end"]["exitCode"], 3);
    let limited = proxy.start_command(&parent, "sleep 999", &[("connect-timeout-ms", "20")]);
    assert_eq!(Reply::read(limited).events()[1]["code"], "deadline_exceeded");
    let mut stream = endless(&proxy, &parent);
    let token = parent["envdAccessToken"].as_str().unwrap();
    let headers = [
        ("e2b-sandbox-id", id(&parent)),
        ("x-access-token", token),
        ("content-type", "application/json"),
    ];
    let signal = br#"{"process": {"pid": 1002}, "signal": "SIGNAL_SIGKILL"}"#;
    assert_eq!(proxy.request("POST /process.Process/SendSignal", &headers, signal).status, 200);
    stream.read_to_end(&mut Vec::new()).unwrap();

    call("timeout", json!({ "timeout": 800 }));
    for duration in [5, 1000] {
        call("refreshes", json!({ "duration": duration }));
    }
    call("connect", json!({ "timeout": 2000 }));
    call("pause", Value::Null);
    call("connect", json!({ "timeout": 700 }));
    call("pause", Value::Null);
    proxy.run(&parent, "ls");
    call("snapshots", json!({ "name": "saved" }));
    let restored = proxy.create("saved");
    assert_eq!(proxy.api("DELETE /templates/saved", Value::Null).status, 204);
    let children = call("fork", json!({ "count": 2, "timeout": 600 })).json();
    // The harness stops listening to one command, and is still listening to another at the end.
    drop(endless(&proxy, &restored));
    assert_eq!(proxy.api(&format!("DELETE /sandboxes/{}", id(&restored)), Value::Null).status, 204);
    let _open = endless(&proxy, &children[0]["sandbox"]);
    proxy.api("POST /sandboxes", json!({ "templateID": "agent", "timeout": 1 }));
    wait_for(&desk, "o/trace.csv", ",ttl,");
    // The proxy's reckoning of that timeout began a little later than the server's.
    proxy.run(&parent, "sleep 1");
    proxy.stop();
    let key = server.key.clone();
    server.stop();

    let recorded = requests(&desk, "p/trace.csv");
    assert_eq!((recorded.len(), &recorded), (5, &requests(&desk, "o/trace.csv")));
    let trace = desk.read("p/trace.csv");
    assert!(["SECRET", "sleep", token, &key].iter().all(|it| !trace.contains(it)), "{trace}");
    for source in ["p", "p/trace.csv"] {
        assert_eq!(
            number(&desk.json(&format!("replay {source} --verify")), "/sandboxes/requested"),
            5.0
        );
        desk.json(&format!("trace stats {source}"));
        let fitted = desk.output(&format!("trace fit {source} --out {source}.toml"));
        assert!(desk.path(&format!("{source}.toml")).is_file(), "{fitted:?}");
    }
}

#[test]
fn a_create_that_is_refused_given_up_or_still_waiting_has_a_row() {
    let (desk, server, proxy) = start(1, "", "");
    let sandbox = proxy.create("agent");
    let refused = |body| proxy.api("POST /sandboxes", body).status;
    assert_eq!(refused(json!({ "templateID": "agent", "cpuCount": 2 })), 400);
    assert_eq!(refused(json!({ "templateID": "unknown" })), 404);
    let queue = || {
        let waiting = proxy.send(
            "POST /sandboxes",
            &[("x-api-key", &proxy.key)],
            br#"{"templateID": "agent"}"#,
        );
        proxy.run(&sandbox, "sleep 0.5");
        waiting
    };
    drop(queue());
    wait_for(&desk, "o/trace.csv", "abandoned");
    let _waiting = queue();
    proxy.stop();
    server.stop();
    let creates = desk.rows("p/trace.csv").into_iter().filter(|row| row["op"] == "create");
    let outcomes: Vec<_> = creates.map(|row| row["outcome"].clone()).collect();
    assert_eq!(outcomes, ["ok", "too_large", "abandoned", "unfinished"]);
}

#[test]
fn a_second_proxy_keeps_the_first_trace_and_passes_older_sandboxes_through() {
    let (desk, server, first) = start(9, "", "--record-commands");
    let older = first.create("agent");
    first.run(&older, "echo \"a,b\"");
    wait_for(&desk, "p/trace.csv", "echo");
    // It is killed, and so writes nothing more.
    drop(first);
    let second = in_front_of(&desk, &server, "");
    second.api(&format!("POST /sandboxes/{}/connect", id(&older)), Value::Null);
    assert_eq!(second.run(&older, "ls")[1]["end"]["exitCode"], 0);
    second.api(&format!("POST /sandboxes/{}/fork", id(&older)), Value::Null);
    assert_eq!(second.api(&format!("DELETE /sandboxes/{}", id(&older)), Value::Null).status, 204);
    // The proxy has no key of its own to add, although its environment holds one.
    assert_eq!(second.request("GET /v2/sandboxes", &[], b"").status, 401);
    assert!(second.stop().contains("leaves out 1 command"));
    assert_eq!(desk.rows("p/.sandtable-backups/1/trace.csv")[1]["command"], "echo \"a,b\"");
    assert_eq!(number(&desk.json("replay p"), "/sandboxes/requested"), 1.0);
}

#[test]
fn only_the_named_service_is_reached_and_its_silence_is_a_bad_gateway() {
    let (_desk, server, proxy) = start(9, "", "");
    let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let host = other.local_addr().unwrap().to_string();
    let headers = [("host", &*host), ("x-api-key", &proxy.key)];
    assert_eq!(
        proxy.request(&format!("GET http://{host}/v2/sandboxes"), &headers, b"").json(),
        json!([])
    );
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
    drop(server);
    let reply = proxy.api("GET /v2/sandboxes", Value::Null);
    assert!(
        reply.status == 502 && !reply.headers.contains_key("x-sandtable-simulated"),
        "{reply:?}"
    );
}
