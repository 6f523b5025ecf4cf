//! Uploads and downloads, which pass through in chunks.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request, State};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use flate2::write::MultiGzDecoder;
use futures_util::{StreamExt, TryStreamExt, stream};
use sandtable_e2b::filesystem::{EntryInfo, FileQuery, METADATA_PREFIX, WriteInfo};
use sandtable_e2b::sandboxes::Metadata;
use serde_json::json;
use tokio::time::timeout;

use super::caller::Caller;
use super::{Chunks, json_list, signature};
use crate::http::reply::Query;
use crate::http::{Shared, access};
use crate::refusal::Refusal;

/// The most files in one upload.
const MOST_FILES: usize = 50_000;
/// The parser of a form keeps all that is no file's contents, so only this much may come in a row.
const LONGEST_GAP: usize = 4 << 20;
/// This much of gzip inflates to at most a MiB.
const GZIP_SLICE: usize = 1000;
/// The rest of a refused upload is discarded for at most this long.
const LINGER: Duration = Duration::from_secs(10);
/// A file's metadata has the limits of `envd`, which counts a prefix with each key.
const LONGEST_KEY: usize = 246;
const LARGEST_METADATA: usize = 4096;
const KEY_PREFIX: &str = "user.e2b.";

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/files", get(download).post(upload).layer(DefaultBodyLimit::disable()))
        .route(
            "/files/compose",
            post(async |it: State<Shared>| it.world.lacks("call that joins files")),
        )
}

async fn download(
    State(service): State<Shared>,
    Query(query): Query<FileQuery>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let caller = caller(service, "read", &query, &headers).await?;
    // A browser must not show a sandbox's file as a page of this server.
    let guards = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, "attachment"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((guards, caller.read(query.path.ok_or_else(no_path)?).await?).into_response())
}

async fn upload(
    State(service): State<Shared>,
    Query(query): Query<FileQuery>,
    request: Request,
) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let written = store(service, query, parts, Incoming(Some(body.into_data_stream()))).await?;
    let describe = |EntryInfo { name, path, metadata, .. }| {
        Ok(json!(WriteInfo { name, r#type: "file", path, metadata }))
    };
    Ok(json_list(["[", "]"], stream::iter(written).map(describe)))
}

/// Writes the files of an upload in turn. Those before a refused one stay.
async fn store(
    service: Shared,
    query: FileQuery,
    parts: Parts,
    body: Incoming,
) -> Result<Vec<EntryInfo>, Refusal> {
    let caller = caller(service, "write", &query, &parts.headers).await?;
    caller.check().await?;
    let metadata = Arc::new(metadata(&parts.headers)?);
    let body = match access::text(&parts.headers, "content-encoding").unwrap_or("identity") {
        "identity" => body.chunks(),
        "gzip" => inflated(body.chunks()),
        _ => return Err(Refusal::invalid("an upload must be plain or in gzip")),
    };
    let kind = access::text(&parts.headers, "content-type").unwrap_or_default();
    if !kind.to_ascii_lowercase().starts_with("multipart/") {
        return Ok(vec![caller.write(query.path.ok_or_else(no_path)?, metadata, body).await?]);
    }
    let gap = Arc::new(AtomicUsize::new(0));
    let request = Request::from_parts(parts, paced(body, gap.clone()));
    let (mut form, mut written) =
        (Multipart::from_request(request, &()).await.map_err(bad)?, vec![]);
    while let Some(field) = form.next_field().await.map_err(|it| bad(it.body_text()))? {
        if written.len() == MOST_FILES {
            return Err(Refusal::invalid("an upload is over the limit of 50,000 files"));
        } else if field.name() == Some("file") {
            // A name is a quoted string, and the parser leaves its backslashes doubled.
            let name = field.file_name().map(|name| name.replace(r"\\", r"\"));
            let path = query.path.clone().filter(|_| written.is_empty()).or(name);
            let chunks = field.inspect(|_| gap.store(0, Ordering::Relaxed));
            let chunks = chunks.map_err(|it| bad(it.body_text())).boxed();
            written.push(caller.write(path.ok_or_else(no_path)?, metadata.clone(), chunks).await?);
            gap.store(0, Ordering::Relaxed);
        }
    }
    Ok(written)
}

/// Returns a body for the parser of a form, which takes all that is ready. So this yields before
/// each chunk, and counts in `gap` the bytes since the parser last gave any out.
fn paced(chunks: Chunks<'static>, gap: Arc<AtomicUsize>) -> Body {
    let count = move |chunk: Result<Bytes, Refusal>| {
        let chunk = chunk?;
        match gap.fetch_add(chunk.len(), Ordering::Relaxed) <= LONGEST_GAP {
            true => Ok(chunk),
            false => Err(Refusal::invalid("the form has over 4 MiB in a row that is no file")),
        }
    };
    // The parser takes an end that comes together with the first boundary for a broken form.
    let chunks = chunks.chain(stream::iter([Ok(Bytes::new())]));
    super::body(chunks.then(async |chunk| (chunk, tokio::task::yield_now().await).0).map(count))
}

fn inflated(chunks: Chunks<'static>) -> Chunks<'static> {
    let start = Some((chunks, Bytes::new(), MultiGzDecoder::new(Vec::new())));
    let inflated = stream::try_unfold(start, async |state| {
        let Some((mut chunks, mut rest, mut decoder)) = state else { return Ok(None) };
        if rest.is_empty() {
            let Some(next) = chunks.try_next().await? else {
                return Ok(Some((decoder.finish().map_err(bad)?.into(), None)));
            };
            rest = next;
        }
        tokio::task::consume_budget().await;
        decoder.write_all(&rest.split_to(rest.len().min(GZIP_SLICE))).map_err(bad)?;
        Ok(Some((std::mem::take(decoder.get_mut()).into(), Some((chunks, rest, decoder)))))
    });
    inflated.boxed()
}

async fn caller(
    service: Shared,
    operation: &str,
    query: &FileQuery,
    headers: &HeaderMap,
) -> Result<Caller, Refusal> {
    let credentials = signature::credentials(&service, operation, query, headers).await?;
    // A signature covers the user in its query, and no other.
    let named = if query.signature.is_some() { None } else { access::user(headers)? };
    Caller::new(service, credentials, query.username.clone().or(named)).await
}

fn metadata(headers: &HeaderMap) -> Result<Metadata, Refusal> {
    let (mut metadata, mut bytes) = (Metadata::new(), 0);
    for name in headers.keys() {
        let Some(key) = name.as_str().strip_prefix(METADATA_PREFIX) else { continue };
        let value = headers[name].to_str().ok().filter(|it| !it.contains('\t'));
        let value = value.ok_or_else(|| Refusal::invalid("metadata must be printable ASCII"))?;
        bytes += KEY_PREFIX.len() + key.len() + value.len();
        if !(1..=LONGEST_KEY).contains(&key.len()) || bytes > LARGEST_METADATA {
            let message = "a file's metadata may have 4,096 bytes, and each key from 1 to 246";
            return Err(Refusal::invalid(message));
        }
        metadata.insert(key.into(), value.into());
    }
    Ok(metadata)
}

fn no_path() -> Refusal {
    Refusal::invalid("the request names no `path`")
}

fn bad(cause: impl std::fmt::Display) -> Refusal {
    Refusal::invalid(format!("the upload cannot be read: {:.300}", cause.to_string()))
}

/// The body of an upload. What is left of it when it is dropped is read and discarded, since a
/// client that is cut off while it sends reports a broken connection, and not the refusal.
struct Incoming(Option<BodyDataStream>);

impl Incoming {
    fn chunks(self) -> Chunks<'static> {
        let chunks = stream::unfold(self, async |mut body| {
            let Some(chunk) = body.0.as_mut()?.next().await else {
                body.0 = None;
                return None;
            };
            Some((chunk.map_err(bad), body))
        });
        chunks.boxed()
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        if let Some(mut rest) = self.0.take() {
            tokio::spawn(timeout(
                LINGER,
                async move { while let Some(Ok(_)) = rest.next().await {} },
            ));
        }
    }
}
