//! The messages of `envd`'s service `filesystem.Filesystem`, in the JSON form of Protocol Buffers,
//! and those of its route `/files`.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sandboxes::Metadata;

/// Each header of an upload that begins so gives one key of the files' metadata.
pub const METADATA_PREFIX: &str = "x-metadata-";

/// The query of an upload or a download.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct FileQuery {
    pub path: Option<String>,
    pub username: Option<String>,
    pub signature: Option<String>,
    /// When the signature expires, in Unix seconds.
    pub signature_expiration: Option<i64>,
}

/// What the reply to an upload says of each file.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct WriteInfo {
    pub name: String,
    /// This is always `file`.
    pub r#type: &'static str,
    pub path: String,
    pub metadata: Metadata,
}

/// A request to describe, make, list, remove or watch a path. Each call reads the fields it needs.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PathRequest {
    pub path: String,
    pub depth: u32,
    pub recursive: bool,
    #[serde(alias = "include_entry")]
    pub include_entry: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct MoveRequest {
    pub source: String,
    pub destination: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct EntryResponse {
    pub entry: EntryInfo,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EntryInfo {
    pub name: String,
    pub r#type: FileType,
    pub path: String,
    pub size: u64,
    pub mode: u32,
    pub permissions: String,
    pub owner: String,
    pub group: String,
    pub modified_time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symlink_target: Option<String>,
    pub metadata: Metadata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum FileType {
    #[serde(rename = "FILE_TYPE_FILE")]
    File,
    #[serde(rename = "FILE_TYPE_DIRECTORY")]
    Directory,
    #[serde(rename = "FILE_TYPE_SYMLINK")]
    Symlink,
    #[serde(rename = "FILE_TYPE_UNSPECIFIED")]
    Other,
}

/// The reply that makes a watcher, and the request that reads or removes one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WatcherId {
    #[serde(alias = "watcher_id")]
    pub watcher_id: String,
}

/// One message of the stream that answers `WatchDir`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum WatchDirResponse<'a> {
    Start {},
    Filesystem(&'a FilesystemEvent),
    Keepalive {},
}

#[derive(Clone, Debug, Serialize)]
pub struct FilesystemEvent {
    /// The path from the watched directory.
    pub name: String,
    pub r#type: EventType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<EntryInfo>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum EventType {
    #[serde(rename = "EVENT_TYPE_CREATE")]
    Create,
    #[serde(rename = "EVENT_TYPE_WRITE")]
    Write,
    #[serde(rename = "EVENT_TYPE_REMOVE")]
    Remove,
    #[serde(rename = "EVENT_TYPE_RENAME")]
    Rename,
    #[serde(rename = "EVENT_TYPE_CHMOD")]
    Chmod,
}
