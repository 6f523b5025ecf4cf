//! Built templates, beyond what `tests/sdk` shows of them through E2B's SDKs.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::operating::serve;
use crate::program::in_project;
use crate::served_real::{AS_ROOT, ONE_NODE, Site, about, create, eventually, kernel, output};
use crate::server::{Reply, Server, id};

/// A build that has been asked for, as the start of its paths.
struct Build<'a> {
    server: &'a Server,
    template: String,
    path: String,
}

impl<'a> Build<'a> {
    fn request(server: &'a Server, name: &str) -> Self {
        let reply = server.api("POST /v3/templates", json!({ "name": name }));
        assert_eq!(reply.status, 202, "{}", reply.text());
        let [template, build] =
            ["templateID", "buildID"].map(|it| reply.json()[it].as_str().unwrap().to_owned());
        Self { server, path: format!("/templates/{template}/builds/{build}"), template }
    }

    /// Returns the path and the query of the link for an upload.
    fn link(&self, hash: &str) -> String {
        let line = format!("GET /templates/{}/files/{hash}", self.template);
        let url = self.server.api(&line, Value::Null).json()["url"].take();
        url.as_str().unwrap().strip_prefix(&self.server.url).unwrap().into()
    }

    fn start(&self, recipe: Value) -> Reply {
        self.server.api(&format!("POST /v2{}", self.path), recipe)
    }

    fn status(&self) -> Value {
        self.server.api(&format!("GET {}/status", self.path), Value::Null).json()
    }

    /// Runs lines of shell on `base`, and returns why the build failed, or null.
    fn run(&self, lines: &[&str]) -> Value {
        assert_eq!(self.start(running(lines)).status, 202);
        eventually("the build ended", || self.status()["status"] != "building");
        self.status()["reason"]["message"].take()
    }
}

fn running(lines: &[&str]) -> Value {
    let steps = Vec::from_iter(lines.iter().map(|it| json!({ "type": "RUN", "args": [it] })));
    json!({ "fromTemplate": "base", "steps": steps })
}

fn in_a_sandbox_of(server: &Server, template: &str, line: &str) -> String {
    let sandbox = server.create(template);
    let printed = output(server, &sandbox, line);
    about(server, &sandbox, "DELETE", Value::Null);
    printed
}

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, words: &str) {
    assert!(
        reply.status == status && reply.text().contains(words),
        "{} {}",
        reply.status,
        reply.text()
    );
}

#[test]
fn a_simulated_cluster_refuses_builds_by_name() {
    let (desk, server) = serve("nodes.n.cores = 1\nworkloads.base = {}", "");
    assert_refused(
        &server.api("POST /v3/templates", json!({ "name": "a" })),
        501,
        "template builds",
    );
    assert!(desk.error("serve s.toml --registries docker.io", 2).contains("needs real sandboxes"));
}

#[test]
fn a_template_is_its_projects_alone_is_built_within_its_quota_and_outlasts_the_server() {
    let scenario = format!("{ONE_NODE}projects = {{ a.max_sandboxes = 1, b = {{}} }}");
    let Some(site) = Site::new("a_template_is_its_projects_alone", &scenario) else { return };
    let server = site.serve("--project a");
    let build = Build::request(&server, "Mine");
    assert_eq!(build.run(&["echo 6 >~/a", "n=$(cat a); echo $((n * 7)) | tee a"]), Value::Null);
    let (cut_short, paths) = (Build::request(&server, "mine"), [build.path]);
    cut_short.start(running(&["echo begun; sleep 600"]));
    eventually("the step ran", || cut_short.status()["logs"].to_string().contains("\"begun\""));
    assert_refused(&server.api("POST /sandboxes", json!({ "templateID": "base" })), 429, "quota");
    assert_eq!(server.api("GET /v2/sandboxes", Value::Null).json(), json!([]));
    let paths = [&paths[0], &cut_short.path].map(|it| format!("GET {it}/status"));
    site.stop(server);
    // Two steps, the trial of the template, and the step that was cut short each had a sandbox.
    let rows = site.0.rows("o/trace.csv");
    assert_eq!(rows.iter().filter(|it| it["op"] == "create" && it["outcome"] == "ok").count(), 4);

    fs::remove_dir_all(site.0.path("cache")).unwrap();
    let server = site.serve("--project a");
    assert_eq!(in_a_sandbox_of(&server, "mine", "cat a"), "42\n");
    let [good, bad] = paths.each_ref().map(|line| server.api(line, Value::Null).json());
    assert!(good["logs"].as_array().unwrap().contains(&"42".into()), "{good}");
    assert_eq!(bad["status"], "error");
    site.stop(server);

    let server = site.serve("--project b");
    assert_eq!(server.api("GET /templates", Value::Null).json(), json!([]));
    for line in
        ["POST /sandboxes", "GET /templates/mine/image", "DELETE /templates/mine", &paths[0]]
    {
        assert_eq!(server.api(line, json!({ "templateID": "mine" })).status, 404, "{line}");
    }
    site.stop(server);
}

#[test]
fn a_build_reaches_no_file_of_the_host_and_no_registry_that_is_not_listed() {
    let Some(site) = Site::new("a_build_reaches_no_file_of_the_host", ONE_NODE) else { return };
    let [listed, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [registry, elsewhere] = [&listed, &other].map(|it| it.local_addr().unwrap());
    let server = site.serve(&format!("--registries {registry}"));
    let path = site.0.path("s.toml").display().to_string();
    for (image, words) in [(path, "no path"), (format!("{elsewhere}/a"), "is not allowed")] {
        let build = Build::request(&server, "a");
        assert_refused(&build.start(json!({ "fromImage": image })), 400, words);
        assert_eq!(build.status()["status"], "error");
    }
    let build = Build::request(&server, "a");
    build.start(json!({ "fromImage": format!("{registry}/a") }));
    let (mut pull, _) = listed.accept().unwrap();
    std::io::Read::read_exact(&mut pull, &mut [0]).unwrap();
    write!(pull, "HTTP/1.1 307 Go\r\nlocation: http://{elsewhere}/\r\n\r\n").unwrap();
    eventually("the pull failed", || build.status()["status"] == "error");
    assert!(build.status()["reason"].to_string().contains("neither public nor an allowed"));
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
    assert_refused(&server.api("POST /v3/templates", json!({ "name": "../a" })), 400, "name");
    assert_refused(&server.api("POST /v3/templates", json!({ "name": "base" })), 403, "scenario");
    site.stop(server);
}

#[test]
fn an_upload_needs_its_own_link_a_sound_archive_and_room() {
    let Some(site) = Site::new("an_upload_needs_its_own_link", ONE_NODE) else { return };
    fs::write(site.0.path("big"), vec![0; 2 << 20]).unwrap();
    let tar = |words: &str| {
        let mut tar = Command::new("tar");
        tar.args(words.split(' ')).current_dir(site.0.path("")).output().unwrap().stdout
    };
    let server = site.serve("--set serve.template_storage=1MiB");
    let build = Build::request(&server, "a");
    let (link, good) = (build.link("f0"), tar("-cz s.toml"));
    let put = |link: &str, archive: &[u8]| server.request(&format!("PUT {link}"), &[], archive);
    build.link("f1");
    assert_refused(&put(&link.replace("/f0?", "/f1?"), &good), 401, "link");
    assert_refused(&put(&link, &tar("-cP tmp/../s.toml")), 400, "`..`");
    assert_refused(&put(&link, &good[..good.len() / 2]), 400, "");
    assert_refused(&put(&link, &tar("-c big")[..(1 << 20) + 1]), 507, "serve.template_storage");
    assert!(site.0.list("o/templates/default/images/blobs").is_empty());
    assert_eq!(put(&link, &good).status, 200);
    assert!(build.run(&[]).to_string().contains("serve.template_storage"));
    assert_refused(&put(&link, &good), 401, "expired");
    site.stop(server);
}

#[test]
fn a_saved_sandbox_is_a_template_whose_export_is_an_image_and_whose_layers_go_with_its_last_user() {
    let Some(site) = Site::new("a_saved_sandbox_is_a_template", ONE_NODE) else { return };
    let server = site.serve("");
    let sim = |line: &str| server.client(&site.0, line).output().unwrap().status.code();
    let sandbox = create(&server, json!({ "envVars": { "SECRET": "x" } }));
    output(&server, &sandbox, "echo saved >note");
    Reply::read(server.start_command(&sandbox, "rm /usr/bin/yes", &AS_ROOT));
    about(&server, &sandbox, "POST /pause", json!({}));
    let commit = || sim(&format!("sandboxes commit {} saved:v1", id(&sandbox)));
    // A paused microVM is only files of the host, which cannot list the guest's.
    if kernel().is_some() {
        assert_eq!(commit(), Some(2));
        about(&server, &sandbox, "POST /connect", json!({ "timeout": 600 }));
    }
    assert_eq!(commit(), Some(0));
    assert_eq!([(); 2].map(|()| sim("sandboxes export saved:v1 saved.tar")), [Some(0), Some(2)]);
    let check = "test ! -e /usr/bin/yes && cat note && echo -n $SECRET";
    assert_eq!(in_a_sandbox_of(&server, "saved:v1", check), "saved\n");

    let counts = || {
        let files = walkdir::WalkDir::new(site.0.path("tmp")).max_depth(3).into_iter().flatten();
        let layers = files.filter(|it| it.file_name().to_string_lossy().starts_with("layer-"));
        [site.0.list("o/templates/default/images/blobs").len(), layers.count()]
    };
    let user = server.create("saved:v1");
    assert_eq!(server.api("DELETE /templates/saved", Value::Null).status, 204);
    assert_eq!(counts(), [2, 2]);
    about(&server, &user, "DELETE", Value::Null);
    eventually("only the node's base layer was left", || {
        Build::request(&server, "other");
        server.api("DELETE /templates/other", Value::Null);
        counts() == [0, 1]
    });
    site.stop(server);

    let server = site.serve("--image saved.tar");
    assert_eq!(in_a_sandbox_of(&server, "base", check), "saved\n");
    site.stop(server);
}

#[test]
fn deleting_a_template_stops_its_build() {
    let scenario = format!("{ONE_NODE}nodes.n.max_sandboxes = 1");
    let Some(site) = Site::new("deleting_a_template_stops_its_build", &scenario) else { return };
    let server = site.serve("");
    let build = Build::request(&server, "a");
    build.start(running(&["echo begun; sleep 600"]));
    eventually("the step ran", || build.status()["logs"].to_string().contains("\"begun\""));
    assert_refused(&build.start(running(&[])), 400, "not waiting");
    assert_eq!(server.api("DELETE /templates/a", Value::Null).status, 204);
    assert_eq!(in_a_sandbox_of(&server, "base", "echo room"), "room\n");
    site.stop(server);
}

#[test]
fn a_template_of_format_1_opens_whole_and_a_newer_one_is_refused() {
    let Some(site) = Site::new("a_template_of_format_1_opens_whole", ONE_NODE) else { return };
    let mut copy = Command::new("cp");
    fs::create_dir(site.0.path("o")).unwrap();
    copy.arg("-R").arg(in_project("tests/samples/templates-1")).arg(site.0.path("o/templates"));
    assert!(copy.status().unwrap().success());
    let server = site.serve("");
    let template = server.api("GET /v2/templates/sample", Value::Null).json();
    let [failed, ready] = [0, 1].map(|at| &template["builds"][at]);
    assert_eq!((&failed["status"], &ready["tags"]), (&json!("error"), &json!(["default", "v1"])));
    assert_eq!((&ready["cpuCount"], &ready["memoryMB"]), (&json!(1), &json!(96)));
    let line =
        format!("GET /templates/sample/builds/{}/status", failed["buildID"].as_str().unwrap());
    let status = server.api(&line, Value::Null).json();
    assert!(status["reason"]["step"] == "1" && status["logs"][2] == "why", "{status}");
    // A change writes the file again, and must lose nothing of it.
    let file = format!("o/templates/default/{}.json", template["templateID"].as_str().unwrap());
    let read = || {
        let text = site.0.read(&file).replace(site.0.path("o/templates").to_str().unwrap(), "/srv");
        text.parse::<Value>().unwrap()
    };
    let before = read();
    let untag = json!({ "name": "sample", "tags": ["none"] });
    assert_eq!(server.api("DELETE /templates/tags", untag).status, 204);
    assert_eq!(read(), before);
    site.stop(server);

    fs::write(site.0.path(&file), r#"{"sandtable_templates": 2}"#).unwrap();
    let mut newer = site.0.command("serve s.toml --on container --listen 127.0.0.1:0 --out o");
    let said = newer.env("XDG_CACHE_HOME", site.0.path("cache")).output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&said).contains("a newer release wrote it"));
}
