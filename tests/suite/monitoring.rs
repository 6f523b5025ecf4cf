//! What an operator sees of a served cluster: its metrics, its nodes and its page.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::listening::has_programs;
use crate::operating::{ADMIN, call, serve};
use crate::program::{Desk, number};
use crate::server::id;

/// Once the warm-up is over, six sandboxes have each taken 2 s to start and 3 s for a command. Four
/// more hold every core of the two nodes that are up, and one waits.
const BUSY: &str = "
    warmup = '100s'
    nodes.n = { count = 2, cores = 2, memory = '8GiB' }
    nodes.spare = { cores = 2, memory = '8GiB' }
    backends.b.create.wait = '2s'
    events.e = { at = '1s', drain = 'spare' }
    workloads.short = { count = 6, arrivals.every = '10s', start = '2s', steps = 1, exec.cpu = '3s', memory = '1GiB' }
    workloads.long = { count = 5, start = '70s', lifetime = '30d', memory = '1GiB' }";

#[test]
fn the_metrics_count_the_background_load_and_the_requests() {
    let (_desk, server) = serve(BUSY, "");
    (0..3).for_each(|_| assert_eq!(call(&server, "wrong", "GET /nodes").status, 401));
    let text = server.request("GET /metrics", &[], b"").text();
    let value = |name: &str| {
        let found = text.lines().find_map(|line| line.strip_prefix(&format!("sandtable_{name} ")));
        found.unwrap_or_else(|| panic!("no {name} in {text}")).parse::<f64>().unwrap()
    };
    for (name, expected) in [
        ("sandboxes_requested_total", 11),
        ("sandboxes_created_total", 10),
        ("sandboxes_ended_total{outcome=\"completed\",reason=\"\"}", 6),
        ("sandboxes{state=\"ready\"}", 4),
        ("queue_length", 1),
        ("time_to_ready_seconds_sum", 20),
        ("time_to_ready_seconds_bucket{le=\"0.5\"}", 0),
        ("time_to_ready_seconds_bucket{le=\"2.5\"}", 10),
        ("command_duration_seconds_sum", 18),
        ("cpu_reserved_cores", 4),
        ("cpu_capacity_cores", 6),
        ("memory_reserved_bytes", 4 << 30),
        ("memory_capacity_bytes", 24u64 << 30),
        ("nodes{health=\"drained\"}", 1),
        ("http_requests_total{class=\"4xx\"}", 3),
        ("http_request_duration_seconds_count{class=\"4xx\"}", 3),
    ] {
        assert_eq!(value(name), expected as f64, "{name}");
    }
    assert!(value("virtual_time_seconds") >= 100.0);
    if has_programs("the format of /metrics", &["promtool"]) {
        let mut promtool = Command::new("promtool");
        promtool.args(["check", "metrics"]).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut promtool = promtool.spawn().unwrap();
        promtool.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
        let output = promtool.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn a_server_that_cannot_keep_up_says_so() {
    let (_desk, server) = serve(
        "nodes.n.cores = 9\nworkloads.w = { arrivals.every = '1ms', lifetime = '1ms' }",
        "--speed 1000000",
    );
    while !server.request("GET /", &[], b"").text().contains("The server cannot keep up") {
        std::thread::sleep(Duration::from_millis(100));
    }
    assert!(number(&call(&server, ADMIN, "GET /cluster").json(), "/lostSeconds") > 0.0);
    assert!(!server.request("GET /metrics", &[], b"").text().contains("lost_seconds_total 0.0\n"));
}

#[test]
fn prometheus_scrapes_the_server() {
    if !has_programs("a scrape", &["prometheus", "promtool"]) {
        return;
    }
    let (desk, server) = serve(BUSY, "");
    let targets = json!([{ "targets": [server.url["http://".len()..]] }]);
    let job = json!({ "job_name": "sim", "scrape_interval": "200ms", "static_configs": targets });
    std::fs::write(desk.path("p.yml"), json!({ "scrape_configs": [job] }).to_string()).unwrap();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.args(["--config.file=p.yml", "--storage.tsdb.path=data"]).current_dir(desk.path(""));
    prometheus.arg(format!("--web.listen-address={address}")).stderr(Stdio::null());
    let mut prometheus = prometheus.spawn().unwrap();
    let mean = "sandtable_time_to_ready_seconds_sum / sandtable_time_to_ready_seconds_count";
    let query = |_| {
        std::thread::sleep(Duration::from_millis(500));
        let words = ["query", "instant", "-o", "json", &format!("http://{address}"), mean];
        let output = Command::new("promtool").args(words).output().ok()?;
        serde_json::from_slice::<Value>(&output.stdout).ok()?.pointer("/0/value/1").cloned()
    };
    let answer = (0..240).find_map(query);
    let _ = (prometheus.kill(), prometheus.wait());
    assert_eq!(answer, Some(json!("2")));
}

#[test]
fn only_the_admin_reads_the_nodes_and_the_cluster() {
    let (_desk, server) = serve(BUSY, "");
    for line in ["GET /nodes", "GET /nodes/n-0", "GET /cluster"] {
        assert_eq!(
            [ADMIN, &server.key, ""].map(|key| call(&server, key, line).status),
            [200, 403, 401]
        );
    }
    let nodes = call(&server, ADMIN, "GET /nodes").json();
    let of_each = |pointer| [0, 1, 2].map(|at| number(&nodes[at], pointer));
    assert_eq!(of_each("/sandboxCount"), [2.0, 2.0, 0.0]);
    assert_eq!(of_each("/metrics/allocatedCPU"), [2.0, 2.0, 0.0]);
    assert_eq!(of_each("/sandboxStartingCount"), [0.0; 3]);
    assert_eq!(of_each("/createSuccesses").iter().sum::<f64>(), 10.0);
    assert_eq!(call(&server, ADMIN, "GET /nodes/spare-0").json()["status"], "draining");
    assert_eq!(call(&server, ADMIN, "GET /nodes/n-2").status, 404);
    let cluster = call(&server, ADMIN, "GET /cluster").json();
    assert_eq!(
        (&cluster["sandboxes"]["queued"], &cluster["projects"]),
        (&json!(1), &json!(["default"]))
    );
}

#[test]
fn the_page_lists_sandboxes_only_to_their_project_and_keeps_their_text_as_text() {
    let (_desk, server) = serve(
        "projects = { red = {}, teal = {} }\nnodes.n = { count = 3, cores = 1 }\nworkloads.base = {}",
        "",
    );
    let body = json!({ "templateID": "base", "metadata": { "note": "<b>bold</b>" } });
    let sandbox = server.api("POST /v2/sandboxes", body).json();
    let own = call(&server, &server.key, "GET /");
    assert!(own.headers["content-security-policy"].starts_with("default-src 'none'"));
    assert!(own.text().contains(id(&sandbox)) && own.text().contains("note=&#60;b&#62;bold"));
    let other = call(&server, ADMIN, "POST /admin/teams/teal/api-keys").json();
    for key in [other["key"].as_str().unwrap(), "wrong"] {
        let page = call(&server, key, "GET /").text();
        assert!(page.contains("3 nodes, 1 sandbox") && !page.contains(id(&sandbox)), "{page}");
    }
    let url = format!("{}/", server.url);
    assert!(server.stop().contains(&url));
}

/// The service is told that its address is a public one, though it listens on loopback.
#[test]
fn beyond_loopback_the_totals_need_the_admin_key() {
    use sandtable_serve::cluster::{Cluster, Options};
    use sandtable_serve::http::listener::{Limits, Listener};
    use sandtable_serve::http::{Service, router};
    use sandtable_serve::keys::{Keys, Owner};

    let desk = Desk::with(&[]);
    let layers = sandtable_config::scenario::Layers::default()
        .start_from_text("nodes.n.cores = 1\nworkloads.base = {}");
    let scenario = layers.and_then(|it| it.serving()?.resolve()).unwrap();
    let keys = Keys::open(&desk.path("k"), &scenario.model, 1000.try_into().unwrap()).unwrap();
    keys.accept(ADMIN, Owner::Admin, "");
    keys.accept("project", Owner::Project("default".into()), "");
    let listener = Listener::bind(([127, 0, 0, 1], 0).into(), None, Limits::default()).unwrap();
    let (url, (engine, handle)) = (listener.url(), sandtable_serve::Engine::new());
    let _serving = listener.serve(router(Service::new("s", handle, keys, false)));
    let client = std::thread::spawn(move || {
        let get = |path, key| {
            let sent = format!(
                "GET {path} HTTP/1.0\r\nhost: sim.example\r\nauthorization: Bearer {key}\r\n\r\n"
            );
            crate::server::Reply::read(crate::listening::connect(&url, &sent))
        };
        ["none", "project", ADMIN]
            .map(|key| (get("/metrics", key).status, get("/", key).text().contains("in the queue")))
    });
    let options = Options { speed: 1.0, trace: Box::new(std::io::sink()), records_commands: false };
    engine.run(&mut Cluster::new(&scenario, options).unwrap(), |_| !client.is_finished());
    assert_eq!(client.join().unwrap(), [(401, false), (403, false), (200, true)]);
}
