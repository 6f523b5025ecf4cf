//! The calls of `envd`'s service `filesystem.Filesystem`.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use futures_util::{StreamExt, TryStreamExt, stream};
use sandtable_e2b::connect;
use sandtable_e2b::filesystem::*;
use serde_json::{Value, json};

use super::caller::Caller;
use super::json_list;
use crate::disk::{Events, Watchers};
use crate::http::rpc::{self, Call, Failure};
use crate::http::{Shared, access};
use crate::refusal::Refusal;

type Service = State<Shared>;
type Reply<T> = Result<Json<T>, Failure>;

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/filesystem.Filesystem/Stat", post(stat))
        .route("/filesystem.Filesystem/MakeDir", post(make_dir))
        .route("/filesystem.Filesystem/Move", post(rename))
        .route("/filesystem.Filesystem/ListDir", post(list))
        .route("/filesystem.Filesystem/Remove", post(remove))
        .route("/filesystem.Filesystem/CreateWatcher", post(create_watcher))
        .route("/filesystem.Filesystem/GetWatcherEvents", post(poll_watcher))
        .route("/filesystem.Filesystem/RemoveWatcher", post(remove_watcher))
        .route("/filesystem.Filesystem/WatchDir", post(watch_dir))
}

async fn stat(service: Service, call: Call<PathRequest>) -> Reply<EntryResponse> {
    let (caller, request) = caller(service, call).await?;
    Ok(Json(EntryResponse { entry: caller.stat(request.path).await? }))
}

async fn make_dir(service: Service, call: Call<PathRequest>) -> Reply<EntryResponse> {
    let (caller, request) = caller(service, call).await?;
    Ok(Json(EntryResponse { entry: caller.make_dir(request.path).await? }))
}

async fn rename(service: Service, call: Call<MoveRequest>) -> Reply<EntryResponse> {
    let (caller, request) = caller(service, call).await?;
    Ok(Json(EntryResponse { entry: caller.rename(request).await? }))
}

async fn list(service: Service, call: Call<PathRequest>) -> Result<Response, Failure> {
    let (caller, request) = caller(service, call).await?;
    let entries = caller.list(request.path, request.depth.max(1)).await?;
    Ok(json_list([r#"{"entries":["#, "]}"], entries.map_ok(|entry| json!(entry))))
}

async fn remove(service: Service, call: Call<PathRequest>) -> Reply<Value> {
    let (caller, request) = caller(service, call).await?;
    caller.remove(request.path).await?;
    Ok(Json(json!({})))
}

async fn create_watcher(service: Service, call: Call<PathRequest>) -> Reply<WatcherId> {
    let (caller, request) = caller(service, call).await?;
    Ok(Json(WatcherId { watcher_id: caller.watch(request, Watchers::create).await? }))
}

async fn poll_watcher(service: Service, call: Call<WatcherId>) -> Result<Response, Failure> {
    let (caller, WatcherId { watcher_id }) = caller(service, call).await?;
    let events = caller.with_watchers(move |all, _| all.poll(&watcher_id)).await?;
    let events = stream::iter(events).map(|queued| Ok(json!(queued.event)));
    Ok(json_list([r#"{"events":["#, "]}"], events))
}

async fn remove_watcher(service: Service, call: Call<WatcherId>) -> Reply<Value> {
    let (caller, WatcherId { watcher_id }) = caller(service, call).await?;
    caller.with_watchers(move |all, _| all.remove(&watcher_id)).await?;
    Ok(Json(json!({})))
}

/// Returns the stream of a watcher's events, which lasts until its client hangs up.
async fn watch_dir(service: Service, call: Call<PathRequest>) -> Response {
    let keepalive = call.keepalive();
    let events = async {
        let (caller, request) = caller(service, call).await?;
        caller.watch(request, Watchers::stream).await
    };
    let events = match events.await {
        Ok(events) => events,
        Err(refusal) => return rpc::failed_stream(refusal),
    };
    let rest = stream::unfold(Some(events), move |events: Option<Events>| async move {
        let mut events = events?;
        let message = match tokio::time::timeout(keepalive, events.recv()).await {
            Ok(Some(Ok(queued))) => connect::message(&WatchDirResponse::Filesystem(&queued.event)),
            Err(_) => connect::message(&WatchDirResponse::Keepalive {}),
            Ok(last) => {
                let message = "the sandbox was killed or reached its end of life";
                let ended = Refusal::new(StatusCode::BAD_GATEWAY, message);
                return Some((rpc::end(last.and_then(Result::err).or(Some(ended))), None));
            }
        };
        Some((message, Some(events)))
    });
    rpc::stream(stream::iter([connect::message(&WatchDirResponse::Start {})]).chain(rest))
}

/// Returns who makes a call, and its message.
async fn caller<T>(
    State(service): Service,
    Call { credentials, headers, message }: Call<T>,
) -> Result<(Caller, T), Refusal> {
    Ok((Caller::new(service, credentials, access::user(&headers)?).await?, message))
}
