//! The calls of `envd`'s service `filesystem.Filesystem`.

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use sandtable_e2b::connect;
use sandtable_e2b::filesystem::*;
use serde_json::{Value, json};

use super::{Caller, json_list};
use crate::disk::{Disk, Entry, Events, Watch, Writer};
use crate::http::Shared;
use crate::http::rpc::{self, Call, Failure};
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
    describe(run(service, call, |disk, it, writer| disk.get(&writer.user.resolve(&it.path)?)).await)
}

async fn make_dir(service: Service, call: Call<PathRequest>) -> Reply<EntryResponse> {
    let made = run(service, call, |disk, request, writer| {
        disk.make_dir(&writer.user.resolve(&request.path)?, writer)
    });
    describe(made.await)
}

async fn rename(service: Service, call: Call<MoveRequest>) -> Reply<EntryResponse> {
    let moved = run(service, call, |disk, MoveRequest { source, destination }, writer| {
        disk.rename(&writer.user.resolve(&source)?, &writer.user.resolve(&destination)?, writer)
    });
    describe(moved.await)
}

async fn list(service: Service, call: Call<PathRequest>) -> Result<Response, Failure> {
    let entries = run(service, call, |disk, request, writer| {
        let directory = disk.get(&writer.user.resolve(&request.path)?)?.directory()?;
        Ok(directory.descendants(request.depth.max(1) as usize))
    });
    Ok(json_list([r#"{"entries":["#, "]}"], entries.await?, |entry| json!(entry.info())))
}

async fn remove(service: Service, call: Call<PathRequest>) -> Reply<Value> {
    run(service, call, |disk, it, writer| disk.remove(&writer.user.resolve(&it.path)?, writer))
        .await?;
    Ok(Json(json!({})))
}

async fn create_watcher(service: Service, call: Call<PathRequest>) -> Reply<WatcherId> {
    let id = run(service, call, |disk, request, writer| {
        disk.watchers.create(watch(disk, request, writer)?, &writer.budget)
    });
    Ok(Json(WatcherId { watcher_id: id.await? }))
}

async fn poll_watcher(service: Service, call: Call<WatcherId>) -> Result<Response, Failure> {
    let events = run(service, call, |disk, it, _| disk.watchers.poll(&it.watcher_id)).await?;
    Ok(json_list([r#"{"events":["#, "]}"], events.into_iter(), |queued| json!(queued.event)))
}

async fn remove_watcher(service: Service, call: Call<WatcherId>) -> Reply<Value> {
    run(service, call, |disk, it, _| disk.watchers.remove(&it.watcher_id)).await?;
    Ok(Json(json!({})))
}

/// Returns the stream of a watcher's events, which lasts until its client hangs up.
async fn watch_dir(service: Service, call: Call<PathRequest>) -> Response {
    let keepalive = call.keepalive();
    let events = run(service, call, |disk, request, writer| {
        disk.watchers.stream(watch(disk, request, writer)?, &writer.budget)
    });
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

/// Runs `work` with a call's message on the disk that the call is for.
async fn run<M: Send + 'static, T: Send + 'static>(
    State(service): Service,
    Call { credentials, headers, message }: Call<M>,
    work: fn(&mut Disk, M, &Writer) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let caller = Caller::new(service, credentials, &headers, None)?;
    caller.with_disk(move |disk, writer| work(disk, message, &writer)).await
}

fn describe(entry: Result<Entry, Refusal>) -> Reply<EntryResponse> {
    Ok(Json(EntryResponse { entry: entry?.info() }))
}

fn watch(disk: &Disk, request: PathRequest, writer: &Writer) -> Result<Watch, Refusal> {
    let directory = writer.user.resolve(&request.path)?;
    disk.get(&directory)?.directory()?;
    Ok(Watch { directory, is_recursive: request.recursive, includes_entry: request.include_entry })
}
