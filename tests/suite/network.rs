//! What a served sandbox can reach. The server runs in the test's own network namespace.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use sandtable_real::launch::Route;
use serde_json::{Value, json};

use crate::namespace::{accepted, isolated};
use crate::program::{Desk, SIM};
use crate::served_real::{ONE_NODE, Site, about, create, eventually, output};
use crate::server::{Reply, Server};

/// The shell opens descriptor 3 to the proxy that its variables name.
const OPEN: &str = r#"at=${https_proxy#http://}; exec 3<>"/dev/tcp/${at/://}" || exit"#;

fn on_a_site(test: impl FnOnce(Site)) {
    isolated(|| _ = Site::new("a test of the network", ONE_NODE).map(test));
}

fn update(server: &Server, sandbox: &Value, network: Value) -> Reply {
    about(server, sandbox, "PUT /network", network)
}

/// Checks that both a create and an update with these rules are refused.
fn refuses(server: &Server, sandbox: &Value, network: Value, status: u16, word: &str) {
    let created =
        server.api("POST /v2/sandboxes", json!({ "templateID": "base", "network": network }));
    for reply in [created, update(server, sandbox, network)] {
        assert!(reply.status == status && reply.text().contains(word), "{}", reply.text());
    }
}

/// Returns the status of a request to `one.test` and of one to `two.test`.
fn statuses(server: &Server, sandbox: &Value) -> String {
    let get = r#"printf 'GET http://%s/ HTTP/1.1\r\n\r\n' $host >&3; read _ status _ <&3"#;
    let line =
        format!("echo $(for host in one.test two.test; do {OPEN}; {get}; echo $status; done)");
    output(server, sandbox, &line).trim().into()
}

#[test]
fn without_the_operators_leave_nothing_goes_out_and_an_allow_list_is_refused() {
    on_a_site(|site| {
        let server = site.serve("");
        let sandbox = create(&server, json!({ "allow_internet_access": true }));
        let line = "echo ${https_proxy-none}; { : <>/dev/tcp/198.51.100.1/80; } 2>&1; true";
        let said = output(&server, &sandbox, line);
        assert!(said.starts_with("none\n") && said.contains("unreachable"), "{said}");
        refuses(&server, &sandbox, json!({ "allowOut": ["one.test"] }), 400, "--allow-out");
        assert_eq!(update(&server, &sandbox, json!({ "denyOut": ["0.0.0.0/0"] })).status, 204);
        assert_eq!(accepted(), 0);
        site.stop(server);
    });
}

#[test]
fn a_sandboxs_rules_hold_from_its_start_and_in_its_forks_and_after_a_crash() {
    on_a_site(|site| {
        let server = site.serve("--allow-out *.test");
        let only = |name| json!({ "allowOut": [name], "denyOut": ["0.0.0.0/0"] });
        let open = create(&server, json!({}));
        let parent = create(&server, json!({ "network": only("one.test") }));
        assert_eq!([statuses(&server, &open), statuses(&server, &parent)], ["200 200", "200 403"]);
        assert_eq!(update(&server, &parent, only("two.test")).status, 204);
        let fork = about(&server, &parent, "POST /fork", json!({ "timeout": 300 }));
        let child = fork.json()[0]["sandbox"].take();
        assert_eq!([statuses(&server, &parent), statuses(&server, &child)], ["403 200", "403 200"]);

        for (network, status, word) in [
            (only("a.example"), 400, "a.example"),
            (json!({ "denyOut": ["one.test"] }), 400, "denyOut"),
            (json!({ "egressProxy": { "address": "one.test:1080" } }), 501, "egressProxy"),
            (json!({ "rules": { "one.test": [] } }), 501, "rules"),
        ] {
            refuses(&server, &parent, network, status, word);
        }

        drop(server);
        let server = site.serve("--allow-out *.test");
        assert_eq!([statuses(&server, &open), statuses(&server, &parent)], ["200 200", "403 200"]);
        site.stop(server);
    });
}

#[test]
fn a_closed_sandbox_can_be_opened_and_closing_it_ends_its_connections() {
    on_a_site(|site| {
        let server = site.serve("--allow-out all");
        let closed = json!({ "allow_internet_access": false });
        let sandbox = create(&server, closed.clone());
        assert_eq!(statuses(&server, &sandbox), "");
        assert_eq!(update(&server, &sandbox, json!({})).status, 204);
        let line =
            format!(r"{OPEN}; printf 'CONNECT one.test:7 HTTP/1.1\r\n\r\n' >&3; cat <&3; exit 42");
        let tunnel = server.start_command(&sandbox, &line, &[]);
        eventually("the tunnel opened", || accepted() == 1);
        assert_eq!(statuses(&server, &sandbox), "200 200");
        assert_eq!(update(&server, &sandbox, closed).status, 204);
        assert!(Reply::read(tunnel).events().iter().any(|it| it["end"]["exitCode"] == 42));
        assert_eq!(statuses(&server, &sandbox), "403 403");
        site.stop(server);
    });
}

#[test]
fn no_sandbox_reaches_a_nodes_public_address() {
    on_a_site(|site| {
        // The node has a network of its own, in which it has the address of `two.test`.
        let inside =
            format!("ip address add 198.51.100.2/32 dev lo; ip link set lo up; exec '{SIM}' node");
        fs::write(
            site.0.path("node"),
            format!("#!/bin/sh\nexec unshare --net sh -ec \"{inside}\""),
        )
        .unwrap();
        fs::set_permissions(site.0.path("node"), PermissionsExt::from_mode(0o755)).unwrap();
        let hosts = format!(
            "hosts.a = {{ runtime = 'container', program = {} }}",
            json!(site.0.path("node"))
        );
        fs::write(site.0.path("hosts.toml"), hosts).unwrap();
        let server = Server::of(site.command("--hosts hosts.toml --allow-out all"));
        assert_eq!((statuses(&server, &server.create("base")), accepted()), ("200 403".into(), 1));
        site.stop(server);
    });
}

#[test]
fn a_host_behind_a_nat_has_the_address_that_ssh_finds_it_at() {
    isolated(|| {
        if std::process::Command::new("ssh").arg("-V").output().is_err() {
            return crate::program::skip("a_host_behind_a_nat", "it needs OpenSSH's client");
        }
        let options = ["-F", "none", "-oHostName=two.test"].map(String::from).into();
        let found = Route::Ssh { destination: "me@alias".into(), options }.addresses();
        assert_eq!((found, accepted()), (vec![[198, 51, 100, 2].into()], 0));
    });
}

#[test]
fn a_bound_that_cannot_be_meant_is_refused() {
    let desk = Desk::with(&[("s.toml", ONE_NODE)]);
    for (words, why) in [
        ("--allow-out all", "needs real sandboxes"),
        ("--on container --allow-out all,10.0.0.0/33", "`10.0.0.0/33` is not"),
        ("--on container --allow-out 127.0.0.1", "cannot be allowed"),
    ] {
        let said = desk.error(&format!("serve s.toml {words}"), 2);
        assert!(said.contains(why), "{said}");
    }
}
