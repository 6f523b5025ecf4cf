//! The live page. The server writes all of it, and a short script fetches it again with the key.

mod chart;
mod heat_map;

use askama::Template;
use axum::Router;
use axum::extract::{FromRequestParts, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use sandtable_e2b::sandboxes::{SandboxDetail, SandboxQuery, SandboxState};
use sandtable_metrics::{Spread, words};
use sandtable_model::lifecycle::Reason;

use self::chart::Chart;
use self::heat_map::HeatMap;
use super::watching::Watcher;
use super::{Shared, access};
use crate::cluster::overview::Overview;
use crate::keys::Owner;
use crate::refusal::Refusal;
use crate::templates::Project;
use crate::world::World;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const NEWEST: usize = 20;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    name: &'a str,
    world: World,
    cluster: Option<Figures>,
    /// The caller's project with its newest sandboxes, or why there are none to show.
    own: Result<(&'a str, Vec<Row>), String>,
}

struct Figures {
    clock: String,
    /// Whether the server keeps up at present, and that in words.
    pace: (bool, String),
    /// Each is a value and what it is.
    headlines: Vec<(String, String)>,
    maps: Vec<HeatMap>,
    charts: [Chart; 6],
    /// Each is a title, and counts by name.
    tables: [(&'static str, Vec<(String, String)>); 3],
}

/// The cells of a sandbox in the table.
type Row = [String; 7];

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/", get(page))
        .route("/page.css", get(async || file("text/css", include_str!("page.css"))))
        .route("/page.js", get(async || file("text/javascript", include_str!("page.js"))))
}

async fn page(State(service): State<Shared>, mut parts: Parts) -> Result<Response, Refusal> {
    let own = match Project::from_request_parts(&mut parts, &service).await {
        Ok(project) => {
            let list =
                service.cluster.call(move |it| it.list(project, &SandboxQuery::default(), NEWEST));
            Ok((&*service.keys.projects()[project.0], list.await?.items.iter().map(row).collect()))
        }
        Err(_)
            if access::secrets(&parts.headers).next().is_none()
                || access::key(&parts).is_ok_and(|key| key.record.owner == Owner::Admin) =>
        {
            Err("Enter a project's API key to see its newest sandboxes.".into())
        }
        Err(refusal) => Err(format!("The key was refused: {}.", refusal.message)),
    };
    let render = |name, cluster| {
        file(
            "text/html",
            Page { name, world: service.world, cluster, own }
                .render()
                .expect("a string takes any text"),
        )
    };
    let Ok(watcher) = Watcher::from_request_parts(&mut parts, &service).await else {
        return Ok(render("Sandtable", None));
    };
    let work = async {
        let cluster = service.cluster.call(|it| Ok(it.overview())).await?;
        Ok(render(&service.name, Some(Figures::of(&cluster))))
    };
    watcher.in_turn(&service.turns, work).await
}

fn file(kind: &str, text: impl IntoResponse) -> Response {
    let guards = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    ([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], guards, text).into_response()
}

fn row(detail: &SandboxDetail) -> Row {
    let pairs =
        detail.metadata.iter().take(20).map(|(name, value)| format!("{name:.60}={value:.60}"));
    [
        detail.sandbox.sandbox_id.clone(),
        detail.sandbox.template_id.clone(),
        if detail.state == SandboxState::Paused { "paused" } else { "running" }.into(),
        detail.sandbox.client_id.clone(),
        format!("{} MiB", words::count(detail.memory_mb)),
        detail.started_at.strftime("%T UTC").to_string(),
        pairs.collect::<Vec<_>>().join(", "),
    ]
}

impl Figures {
    fn of(cluster: &Overview) -> Self {
        let counts = &cluster.counts;
        let [ready, commands] = cluster.tallies.each_ref().map(|it| it.spread());
        let headlines = vec![
            (words::count(counts.alive()), "sandboxes alive".into()),
            (words::count(counts.queued()), "in the queue".into()),
            percentiles(ready, "to ready"),
            percentiles(commands, "a command"),
            reserved(cluster.cpu(), |cores| words::amount(cores, "core")),
            reserved(cluster.memory(), words::bytes),
        ];
        let named = |(name, count): (&str, u64)| (name.replace('_', " "), words::count(count));
        let outcomes = counts.outcomes.iter().map(|(outcome, count)| {
            let name = [outcome.name()].into_iter().chain(outcome.reason().map(Reason::name));
            named((&name.collect::<Vec<_>>().join(": "), *count))
        });
        let creates = [("requested", counts.requested), ("became ready", counts.ready)].map(named);
        let (now, speed) =
            (words::seconds(cluster.now.seconds().floor()), words::number(cluster.speed));
        Self {
            clock: match cluster.world {
                World::Simulated => format!("Virtual time is {now}, at {speed}× the wall clock."),
                World::Real(_) => format!("The server has run for {now}."),
            },
            pace: pace(cluster),
            headlines,
            maps: HeatMap::all(cluster),
            charts: Chart::all(&cluster.samples),
            tables: [
                ("Sandboxes by state", counts.states().map(named).into()),
                ("Sandboxes so far", creates.into_iter().chain(outcomes).collect()),
                ("Nodes by health", cluster.healths().map(named).into()),
            ],
        }
    }
}

fn pace(cluster: &Overview) -> (bool, String) {
    let lost = words::seconds(cluster.lost.as_secs_f64());
    match cluster.samples.last().filter(|last| last.speed < 0.9 * cluster.speed) {
        _ if cluster.lost.is_zero() => (true, "The server keeps up.".into()),
        None => (true, format!("The server keeps up, but lost {lost} earlier.")),
        Some(last) => {
            let speed = words::number(last.speed);
            (false, format!("The server cannot keep up: it reaches {speed}×, and has lost {lost}."))
        }
    }
}

fn percentiles(spread: Spread, what: &str) -> (String, String) {
    let [p50, p99] = [spread.p50, spread.p99].map(|it| it.map_or("–".into(), words::seconds));
    (format!("{p50} / {p99}"), format!("{what} so far, p50 / p99"))
}

fn reserved((used, most): (f64, Option<f64>), in_words: fn(f64) -> String) -> (String, String) {
    match most.filter(|most| *most > 0.0) {
        Some(most) => (words::percent(used / most), format!("of {} reserved", in_words(most))),
        None => (in_words(used), "reserved".into()),
    }
}
