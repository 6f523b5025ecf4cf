//! Tests of what the declared keys give: errors, the schema, the manual's page and printed files.

use std::path::{Path, PathBuf};

use super::declare::reference;
use super::resolve::ScenarioKeys;
use super::{Layers, Scenario, schema};
use crate::error::Error;

const BASE: &str = "nodes.n.cores = 1\nworkloads.w.count = 1\n";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn resolve(lines: &str) -> Result<Scenario, Error> {
    Layers::from_text(&format!("{BASE}{lines}"))?.resolve()
}

fn resolve_file(lines: &[u8]) -> Result<Scenario, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [BASE.as_bytes(), lines].concat()).unwrap();
    Layers::default().start_from_file(file.path())?.resolve()
}

#[test]
fn the_manual_lists_the_declared_keys() {
    let path = repository("docs/reference/scenario-keys.md");
    let page = reference::page::<ScenarioKeys>();
    if std::env::var_os("RENEW").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(&path).unwrap() == page, "{path:?} is stale: set RENEW=1");
}

#[test]
fn an_error_names_the_innermost_key_and_its_column() {
    let faults = [
        ("nodes.n.core = 1", "unknown key `core` in [nodes.n]", "3:9", "did you mean `cores`"),
        ("seed =\u{a0}2", "this is not valid TOML", "3:7", "special space U+00A0"),
        ("nodes.cores = 1", "`nodes.cores` must be a table", "3:7", "[nodes.NAME]"),
        ("nodes.''.cores = 1", "`nodes.\"\"` needs a name", "3:7", ""),
        ("layers.a = {}", "`layers.a` needs `size`", "3:8", ""),
        ("workloads.w.image = 5", "`workloads.w.image` must be text", "3:13", ""),
        ("workloads.w.retry = true", "`workloads.w.retry` must be a table", "3:13", ""),
        ("workloads.w.restore = 1", "`workloads.w.restore` must be true or false", "3:13", ""),
        ("workloads.w.class = 'norml'", "names the unknown class `norml`", "3:13", "`normal`?"),
        ("workloads.w.ttl = ['1s']", "`workloads.w.ttl` must be a time", "3:13", ""),
        ("workloads.w.ttl.samples = ['1s', 2]", "`workloads.w.ttl.samples` needs a", "3:34", ""),
        ("workloads.w.ttl = { p50 = '2s', p99 = '1s' }", "ttl.p99` cannot lie below", "3:33", ""),
        ("workloads.w.ttl.quantiles.q9 = 0", "quantiles.q9` is not a percentile", "3:27", "p0 to"),
        ("nodes.n.backends = ['vm']", "names the unknown backend `vm`", "3:21", "[backends.vm]"),
        ("projects.a.parent = 'a'", "`projects.a.parent` leads in a circle", "3:12", ""),
        ("events.e.swap = true", "`events.e` needs `pause`", "3:8", ""),
    ];
    for (line, message, place, help) in faults {
        let error = resolve(line).unwrap_err();
        assert!(error.words().0.contains(message) && error.words().1.contains(help), "{error}");
        assert!(error.to_string().contains(&format!("scenario:{place}\n3 │ {line}")), "{error}");
    }
}

#[test]
fn a_key_that_is_left_out_has_the_default_that_the_schema_shows() {
    let workload = resolve("workloads.w.retry = {}").unwrap().model.workloads.remove(0);
    assert_eq!((workload.resources.rewrites, workload.options.retry.unwrap().attempts), (0.2, 3));
    let keys = &schema()["definitions"]["WorkloadKeys"];
    assert_eq!(keys["properties"]["rewrites"]["default"], "20%");
    assert_eq!(keys["additionalProperties"], false);
}

#[test]
fn a_byte_that_is_not_utf8_is_refused_except_in_a_comment() {
    assert!(resolve_file(b"# caf\xe9\nseed = 2 # assumed \xb1 1").is_ok());
    let lines: [&[u8]; 3] =
        [b"nodes.'caf\xe9'.cores = 1", b"nodes.caf\xe9.cores = 1", b"duration = '5\xb5s'"];
    for line in lines {
        let message = resolve_file(line).unwrap_err().to_string();
        assert!(message.contains("not UTF-8") && message.contains(":3:"), "{message}");
    }
}

#[test]
fn a_printed_scenario_keeps_its_digits_names_and_labels() {
    let lines = r#"
seed = 18446744073709551615
nodes."a \"b\"\uFFFD" = { cores = 1e1, speed = 0.10 }
workloads.w.think = { quantiles = { p5 = '1s', p10 = '2s' } } # measured here
goals.exec_s.p99 = '< 1s'"#;
    let expected = r#"seed = "18446744073709551615"

[nodes."a \"b\"\uFFFD"]
cores = 1e1
speed = 0.10

[nodes.n]
cores = 1

[workloads.w]
count = 1
think = { quantiles = { p5 = "1s", p10 = "2s" } }  # measured here

[goals]
exec_s.p99 = "< 1s"
"#;
    assert_eq!(format!("{:?}", resolve(lines).unwrap()), expected);
    let again = Layers::from_text(expected).unwrap().resolve().unwrap();
    assert_eq!((again.model.seed, format!("{again:?}")), (u64::MAX, expected.into()));
}

#[test]
fn a_pools_idle_timeout_does_not_expire_its_members_as_a_workloads_would() {
    let pool = resolve("pools.p = { size = 1, min = 1, idle_timeout = '1s' }")
        .unwrap()
        .model
        .pools
        .remove(0);
    assert!(pool.idle_timeout.is_some() && pool.members.idle_timeout.is_none());
}
