//! Uploads and downloads. Each byte of an upload is charged to the budget as it arrives.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request, State};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use axum::response::Response;
use axum::routing::{get, post};
use flate2::bufread::MultiGzDecoder;
use futures_util::StreamExt;
use sandtable_e2b::filesystem::{EntryInfo, FileQuery, METADATA_PREFIX, WriteInfo};
use sandtable_e2b::sandboxes::Metadata;
use serde_json::json;
use tokio::time::timeout;

use super::{Caller, json_list};
use crate::budget::Charge;
use crate::disk::{self, Entry, File, Writer};
use crate::http::Shared;
use crate::http::access::{self, Envd};
use crate::http::reply::Query;
use crate::refusal::Refusal;

/// The rest of a refused upload is discarded for at most this long.
const LINGER: Duration = Duration::from_secs(10);
/// A file's metadata has the limits of `envd`, which counts a prefix with each key.
const LONGEST_KEY: usize = 246;
const LARGEST_METADATA: usize = 4096;
const KEY_PREFIX: &str = "user.e2b.";

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/files", get(download).post(upload).layer(DefaultBodyLimit::disable()))
        .route("/files/compose", post(async || Refusal::unsupported("call that joins files")))
}

async fn download(
    State(service): State<Shared>,
    Query(query): Query<FileQuery>,
    headers: HeaderMap,
) -> Result<Bytes, Refusal> {
    let caller = caller(service, &query, &headers)?;
    let path = caller.user.resolve(&query.path.ok_or_else(no_path)?)?;
    caller.with_disk(move |disk, _| disk.get(&path)?.contents()).await
}

async fn upload(
    State(service): State<Shared>,
    Query(query): Query<FileQuery>,
    request: Request,
) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let mut body = body.into_data_stream();
    let written = store(service, query, parts, &mut body).await.inspect_err(|_| {
        // A client that is cut off while it sends reports a broken connection, and not the refusal.
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.next().await {} }));
    })?;
    Ok(json_list(["[", "]"], written.into_iter(), |entry| {
        let EntryInfo { name, path, metadata, .. } = entry.info();
        json!(WriteInfo { name, r#type: "file", path, metadata })
    }))
}

/// Writes the files of an upload in turn. Those before a refused one stay.
async fn store(
    service: Shared,
    query: FileQuery,
    parts: Parts,
    body: &mut BodyDataStream,
) -> Result<Vec<Entry>, Refusal> {
    let caller = caller(service, &query, &parts.headers)?;
    let writer = caller.with_disk(|_, writer| Ok(writer)).await?;
    let metadata = Arc::new(metadata(&parts.headers)?);
    let body = receive(body, &parts.headers, &writer).await?;
    let write = |path: Option<&str>, contents| {
        let path = path.ok_or_else(no_path).and_then(|path| caller.user.resolve(path));
        let file = File { contents, metadata: metadata.clone() };
        caller.with_disk(move |disk, writer| disk.write(&path?, file, &writer))
    };
    let kind = access::text(&parts.headers, "content-type").unwrap_or_default();
    if !kind.to_ascii_lowercase().starts_with("multipart/") {
        return Ok(vec![write(query.path.as_deref(), body).await?]);
    }
    // The parser works on a copy, for which the body's charge stands until the end.
    let request = Request::from_parts(parts, Body::from(body.clone()));
    let (mut form, mut written) =
        (Multipart::from_request(request, &()).await.map_err(bad)?, vec![]);
    while let Some(mut field) = form.next_field().await.map_err(bad)? {
        if field.name() == Some("file") {
            let mut contents = Buffer::new(&writer)?;
            while let Some(chunk) = field.chunk().await.map_err(bad)? {
                contents.push(&chunk)?;
            }
            // A name is a quoted string, and the parser leaves its backslashes doubled.
            let name = field.file_name().map(|name| name.replace(r"\\", r"\"));
            let path = query.path.as_deref().filter(|_| written.is_empty()).or(name.as_deref());
            written.push(write(path, contents.freeze()).await?);
        }
    }
    Ok(written)
}

/// Returns the whole body of an upload, inflated if need be.
async fn receive(
    body: &mut BodyDataStream,
    headers: &HeaderMap,
    writer: &Writer,
) -> Result<Bytes, Refusal> {
    let is_gzip = match access::text(headers, "content-encoding").unwrap_or("identity") {
        "identity" => false,
        "gzip" => true,
        _ => return Err(Refusal::invalid("an upload must be plain or in gzip")),
    };
    let (mut received, mut inflated) = (Buffer::new(writer)?, Buffer::new(writer)?);
    while let Some(chunk) = body.next().await {
        received.push(&chunk.map_err(bad)?)?;
    }
    if !is_gzip {
        return Ok(received.freeze());
    }
    let inflating = tokio::task::spawn_blocking(move || {
        let (mut decoder, mut chunk) = (MultiGzDecoder::new(received.as_ref()), [0; 1 << 15]);
        while let count @ 1.. = decoder.read(&mut chunk).map_err(bad)? {
            inflated.push(&chunk[..count])?;
        }
        Ok(inflated.freeze())
    });
    inflating.await.map_err(|_| Refusal::stopping())?
}

fn caller(service: Shared, query: &FileQuery, headers: &HeaderMap) -> Result<Caller, Refusal> {
    if query.signature.is_some() && !headers.contains_key(sandtable_e2b::SANDBOX_ID) {
        return Err(Refusal::unsupported("address of its own, which a signed URL needs"));
    }
    Caller::new(service, Envd::of(headers)?.0, headers, query.username.as_deref())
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

/// Bytes that are charged to the budget, and that could fit on a disk.
struct Buffer {
    bytes: Vec<u8>,
    charge: Charge,
    limit: u64,
}

impl Buffer {
    fn new(writer: &Writer) -> Result<Self, Refusal> {
        Ok(Self { bytes: Vec::new(), charge: writer.budget.charge(0)?, limit: writer.capacity })
    }

    fn push(&mut self, chunk: &[u8]) -> Result<(), Refusal> {
        let length = self.bytes.len() + chunk.len();
        if length as u64 > self.limit {
            return Err(disk::full());
        }
        self.charge.resize(length).map(|()| self.bytes.extend_from_slice(chunk))
    }

    /// Returns the bytes, which keep the charge until their last clone is dropped.
    fn freeze(mut self) -> Bytes {
        self.bytes.shrink_to_fit();
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
