//! The routes of the service. E2B's control plane and each sandbox's `envd` share one address.

mod access;
mod control_plane;
mod files;
pub mod listener;
mod process;
mod reply;
mod rpc;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::Response;
use axum::routing::get;

use self::access::Envd;
use crate::engine::Handle;
use crate::keys::Keys;
use crate::refusal::Refusal;

/// Every reply carries this header, so that nobody takes it for a real sandbox's.
pub const SIMULATED: &str = "x-sandtable-simulated";
/// The most bytes in the body of a request, but for an upload.
const LARGEST_BODY: usize = 2 << 20;

/// What the handlers share.
pub struct Service {
    pub cluster: Handle,
    pub keys: Keys,
}

type Shared = Arc<Service>;

/// A word in each of E2B's paths that a simulated sandbox cannot serve, and what each is for.
const UNSUPPORTED: [(&str, &str); 7] = [
    ("templates", "template builds: a template is a workload of the scenario"),
    ("volumes", "volumes"),
    ("secrets", "secrets"),
    ("logs", "logs"),
    ("network", "network"),
    ("paused-retention", "limit on how long it stays paused"),
    ("envs", "environment"),
];

pub fn router(service: Service) -> Router {
    Router::new()
        .route("/health", get(health))
        .merge(control_plane::routes())
        .merge(files::routes())
        .merge(process::routes())
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .layer(axum::middleware::map_response(mark))
        .with_state(Arc::new(service))
}

async fn mark(mut response: Response) -> Response {
    response.headers_mut().insert(SIMULATED, HeaderValue::from_static("true"));
    response
}

/// Says whether the sandbox in the headers runs, or else whether the model's thread answers.
async fn health(State(service): State<Shared>, headers: HeaderMap) -> Result<StatusCode, Refusal> {
    let sandbox =
        headers.contains_key(sandtable_e2b::SANDBOX_ID).then(|| Envd::of(&headers)).transpose()?;
    let check = move |cluster: &mut crate::cluster::Cluster| {
        sandbox.map_or(Ok(()), |it| cluster.health(it.0))
    };
    service.cluster.call(check).await?;
    Ok(if sandbox.is_some() { StatusCode::NO_CONTENT } else { StatusCode::OK })
}

async fn unknown(method: Method, uri: Uri, headers: HeaderMap) -> Refusal {
    let mut known =
        UNSUPPORTED.iter().filter(|(word, _)| uri.path().split('/').any(|it| it == *word));
    match (known.next(), Envd::of(&headers)) {
        (_, Err(refusal)) if refusal.status == StatusCode::NOT_IMPLEMENTED => refusal,
        (Some((_, what)), _) => Refusal::unsupported(what),
        _ => Refusal::not_found(format!("the route `{method} {:.200}`", uri.path())),
    }
}
