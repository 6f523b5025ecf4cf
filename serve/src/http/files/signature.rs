//! Signed URLs. A signature is a hash of the request and of its sandbox's access token. All
//! sandboxes share one address, so unless the host or a header names one, each token is tried.

use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use sandtable_e2b::filesystem::FileQuery;
use sandtable_e2b::{ACCESS_TOKEN, SANDBOX_ID};

use crate::cluster::Credentials;
use crate::http::Shared;
use crate::http::access::{self, Envd};
use crate::refusal::Refusal;

/// Returns the credentials of a `read` or a `write`, which are in its headers or its signature.
pub async fn credentials(
    service: &Shared,
    operation: &str,
    query: &FileQuery,
    headers: &HeaderMap,
) -> Result<Credentials, Refusal> {
    let FileQuery { path, username, signature, signature_expiration: expiry } = query;
    let Some(signature) = signature.as_ref().filter(|_| !headers.contains_key(ACCESS_TOKEN)) else {
        return Ok(Envd::of(headers)?.0);
    };
    if !service.world.is_real() {
        return Err(service.world.lacks("address of its own, which a signed URL needs"));
    }
    let [path, user] = [path, username].map(|it| it.as_deref().unwrap_or_default());
    let tail = expiry.map(|seconds| format!(":{seconds}")).unwrap_or_default();
    // Hashes of the two are compared, so that the time taken says nothing of the right signature.
    let given = digest(&SHA256, signature.as_bytes());
    let has_signed = |signer: &Credentials| {
        let text =
            format!("{path}:{operation}:{user}:{}{tail}", signer.token().unwrap_or_default());
        let right = format!("v1_{}", STANDARD_NO_PAD.encode(digest(&SHA256, text.as_bytes())));
        digest(&SHA256, right.as_bytes()).as_ref() == given.as_ref()
    };
    let id = access::text(headers, SANDBOX_ID).map(String::from);
    let search = async {
        let signers = service.cluster.call(move |it| Ok(it.signers(id.as_deref()))).await?;
        Ok::<_, Refusal>(signers.into_iter().find(has_signed))
    };
    let refuse = |message| Err(Refusal::new(StatusCode::UNAUTHORIZED, message));
    match service.signed.take(search).await? {
        None => refuse("the signature is not that of any sandbox"),
        Some(_) if expiry.is_some_and(|it| it < Timestamp::now().as_second()) => {
            refuse("signature is already expired")
        }
        Some(signer) => Ok(signer),
    }
}
