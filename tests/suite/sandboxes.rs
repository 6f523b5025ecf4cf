//! `sim sandboxes`, against our own server and against mocks.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::program::Desk;
use crate::server::Server;

const SCENARIO: &str = r#"
    nodes.n.cores = 200
    workloads = { agent = {}, other = {} }
    [[serve.rules]]
    pattern = '''^grep 'a b' "it's" '\$X' ''$'''
    stdout = "found\u001b\n"
    stderr = "late"
    exit_code = 7"#;

fn serve() -> (Desk, Server) {
    let desk = Desk::with(&[("s.toml", SCENARIO)]);
    let server = Server::start(&desk, "s.toml");
    (desk, server)
}

/// Returns a command's exit status, its output and its messages.
fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

/// Starts a service that gives this reply to everything, and returns its URL.
fn mock(status: u16, headers: &'static str, body: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let head = format!("connection: close\r\ncontent-length: {}\r\n{headers}", body.len());
            write!(stream, "HTTP/1.1 {status} X\r\n{head}\r\n{body}").unwrap();
        }
    });
    url
}

#[test]
fn a_sandbox_is_created_found_paused_forked_and_stopped() {
    let (desk, server) = serve();
    let sim = |line: &str| outcome(&mut server.client(&desk, &format!("sandboxes {line}")));
    let json = |line: &str| sim(&format!("{line} --json")).1.parse::<Value>().unwrap();
    let count = |filters: &str| json(&format!("ls {filters}")).as_array().unwrap().len();
    let id = sim("create other --timeout 10min --metadata k=a&b=%41\x1b").1.trim().to_owned();
    let (detail, shown) = (json(&format!("get {id}")), sim(&format!("get {id}")).1);
    assert_eq!(
        (&detail["metadata"], &detail["envdAccessToken"]),
        (&json!({ "k": "a&b=%41\x1b" }), &Value::Null)
    );
    assert!(shown.contains("k=a&b=%41") && !shown.contains('\x1b'), "{shown}");

    // With the parent there are 102, which takes two pages.
    let children = sim(&format!("fork {id} --count 100")).1;
    assert_eq!(children.lines().count(), 100);
    assert_eq!(json("create")["templateID"], "agent");
    assert_eq!(sim(&format!("pause {id}")).0, 0);
    let filters = [
        "--order asc",
        "--limit 101",
        "--state paused",
        "--template agent",
        "--metadata k=a&b=%41\x1b",
    ];
    assert_eq!(filters.map(count), [102, 101, 1, 1, 101]);
    assert_eq!(json("ls --order asc --limit 1")[0]["sandboxID"], id);
    assert!(sim(&format!("exec {id} -- ls")).2.contains("is paused"));
    assert_eq!(json(&format!("resume {id}"))["state"], "running");

    // An id that is wrong does not keep the others from being stopped.
    let (status, _, said) = sim(&format!("stop ../x {}", children.trim().replace('\n', " ")));
    assert!(status == 2 && said.contains("../x: the service answered 404"), "{said}");
    assert_eq!(sim("ls").1.lines().count(), 1 + 2);
}

#[test]
fn exec_quotes_its_arguments_and_exits_with_the_commands_status() {
    let (desk, server) = serve();
    let id = crate::server::id(&server.create("base")).to_owned();
    let exec = |flags: &str| {
        let mut command = server.client(&desk, &format!("sandboxes exec {id} {flags}"));
        outcome(command.args(["grep", "a b", "it's", "$X", ""]))
    };
    let (status, output, said) = exec("--");
    assert_eq!((status, &*output), (7, "found\x1b\n"));
    assert!(said.contains("simulated") && said.ends_with("late"), "{said}");
    let expected = json!({ "exitCode": 7, "stdout": "found\x1b\n", "stderr": "late" });
    assert_eq!(exec("--json --").1.parse::<Value>().unwrap(), expected);
}

#[test]
fn a_sandbox_url_that_is_left_from_another_service_gets_nothing() {
    let (desk, server) = serve();
    let (id, stale) = (crate::server::id(&server.create("base")).to_owned(), mock(500, "", ""));
    let mut command =
        server.client(&desk, &format!("sandboxes exec {id} --url {} -- ls", server.url));
    let (status, _, said) =
        outcome(command.env("E2B_API_URL", &stale).env("E2B_SANDBOX_URL", &stale));
    assert!(status == 0 && said.contains("E2B_SANDBOX_URL is ignored"), "{said}");
    assert_eq!(outcome(command.env("E2B_API_URL", &server.url)).0, 3);
}

#[test]
fn each_fault_has_its_exit_status_and_never_shows_the_key() {
    let desk = Desk::with(&[]);
    for (url, status, words) in [
        (String::new(), 2, "no service is named"),
        ("http://user:e2b_secret@127.0.0.1".into(), 2, "cannot hold a user"),
        (mock(401, "", r#"{"message": "e2b_secret is wrong"}"#), 2, "[hidden] is wrong"),
        (mock(429, "", ""), 3, "429: Too Many Requests"),
        (mock(302, "location: /other\r\n", ""), 2, "302"),
        (mock(200, "", r#""e2b_secret""#), 3, "does not answer as E2B's API does"),
        (mock(200, "x-next-token: again\r\n", "[]"), 3, "in a circle"),
    ] {
        let mut command = desk.command("sandboxes ls");
        command
            .env("E2B_API_URL", url)
            .env("E2B_API_KEY", "e2b_secret")
            .env_remove("E2B_SANDBOX_URL");
        let (got, _, said) = outcome(&mut command);
        assert!(
            got == status && said.contains(words) && !said.contains("e2b_secret"),
            "{got} {said}"
        );
    }
}
