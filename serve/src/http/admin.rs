//! The routes with which the admin makes, lists and revokes keys. E2B calls a project a team.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{delete, get};
use axum::{Json, Router};
use jiff::Timestamp;
use sandtable_config::error::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;
use super::access::{self, Admin};
use super::reply::{Body, Name};
use crate::keys::{self, Keys, Owner, Record};
use crate::refusal::Refusal;

const LONGEST_NAME: usize = 200;

#[derive(Deserialize, JsonSchema)]
pub struct NewKey {
    name: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedKey {
    id: String,
    name: String,
    mask: Mask,
    #[schemars(with = "String")]
    created_at: Timestamp,
    /// Whether the key outlasts this run of the server.
    stored: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct CreatedKey {
    /// The key itself, which is never shown again.
    key: String,
    #[serde(flatten)]
    listed: ListedKey,
}

/// Enough of a key to know it by. It shows nothing of a key that the user chose.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Mask {
    prefix: &'static str,
    value_length: usize,
    masked_value_prefix: &'static str,
    masked_value_suffix: String,
}

pub fn routes() -> Router<Shared> {
    Router::new()
        .route("/admin/teams/{teamID}/api-keys", get(list).post(make))
        .route("/admin/teams/{teamID}/api-keys/{apiKeyID}", delete(revoke))
        .route("/api-keys", get(list_by_header))
}

async fn make(
    State(service): State<Shared>,
    _: Admin,
    Name(team): Name,
    Body(NewKey { name }): Body<NewKey>,
) -> Result<(StatusCode, Json<CreatedKey>), Refusal> {
    access::project_named(&service.keys, &team)?;
    if name.chars().count() > LONGEST_NAME {
        return Err(Refusal::invalid("`name` is over the limit of 200 characters"));
    }
    let made = in_the_file(service, move |keys| keys.make(Owner::Project(team), &name)).await?;
    let full =
        || Refusal::new(StatusCode::CONFLICT, "the keys file holds its limit of 10,000 keys");
    let (key, record) = made.ok_or_else(full)?;
    Ok((StatusCode::CREATED, Json(CreatedKey { key, listed: ListedKey::of(record, true) })))
}

/// The keys of a project that the scenario lacks can still be listed and revoked.
async fn list(
    State(service): State<Shared>,
    _: Admin,
    Name(team): Name,
) -> Result<Json<Vec<ListedKey>>, Refusal> {
    let keys = service.keys.list(&Owner::Project(team.clone()));
    if keys.is_empty() {
        access::project_named(&service.keys, &team)?;
    }
    Ok(Json(keys.iter().map(|key| ListedKey::of(key.record.clone(), key.is_stored)).collect()))
}

async fn list_by_header(
    service: State<Shared>,
    admin: Admin,
    headers: HeaderMap,
) -> Result<Json<Vec<ListedKey>>, Refusal> {
    let missing = || Refusal::invalid("the header `X-Team-ID` is missing");
    list(service, admin, Name(access::text(&headers, access::TEAM).ok_or_else(missing)?.into()))
        .await
}

async fn revoke(
    State(service): State<Shared>,
    _: Admin,
    path: Result<Path<(String, String)>, PathRejection>,
) -> Result<StatusCode, Refusal> {
    let Path((team, id)) = path.map_err(|cause| Refusal::invalid(cause.body_text()))?;
    let missing = Refusal::not_found(format!("the key `{id:.100}` of the project `{team:.200}`"));
    let is_revoked = in_the_file(service, move |keys| keys.revoke(&Owner::Project(team), &id));
    is_revoked.await?.then_some(StatusCode::NO_CONTENT).ok_or(missing)
}

/// Changes the keys on a thread that may wait for the disk.
async fn in_the_file<T: Send + 'static>(
    service: Shared,
    change: impl FnOnce(&Keys) -> Result<T, Error> + Send + 'static,
) -> Result<T, Refusal> {
    let changed = tokio::task::spawn_blocking(move || change(&service.keys)).await;
    let failed = |error: Error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.words().0);
    changed.map_err(|_| Refusal::stopping())?.map_err(failed)
}

impl ListedKey {
    fn of(Record { id, name, suffix, created_at, .. }: Record, stored: bool) -> Self {
        let mask = match suffix.is_empty() {
            true => Mask::default(),
            false => Mask {
                prefix: keys::PREFIX,
                value_length: keys::DIGITS,
                masked_value_prefix: "",
                masked_value_suffix: suffix,
            },
        };
        Self { id, name, mask, created_at, stored }
    }
}
