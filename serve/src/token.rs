//! A sandbox's access token. It is signed, so that any thread can tell whose it is, and a forged
//! one uses up no project's rate of requests.

use std::sync::OnceLock;

use ring::hmac;
use ring::rand::{SystemRandom, generate};

use crate::templates::Project;

/// The token's last bits are its project, and the others are the signature.
const PROJECT: u128 = 0xffff;

static SECRET: OnceLock<hmac::Key> = OnceLock::new();

/// Returns text that nobody can guess.
pub fn new_secret() -> String {
    let bytes: [u8; 32] = generate(&SystemRandom::new()).expect("the system has entropy").expose();
    bytes.map(|byte| format!("{byte:02x}")).concat()
}

/// Signs with this secret, and not with a random one. Call it before any token is issued.
pub fn use_secret(secret: &str) {
    SECRET.get_or_init(|| key(secret));
}

fn key(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())
}

/// Returns the token of a project's sandbox, whose id has at most 112 bits.
pub fn issue(project: Project, sandbox: u128) -> u128 {
    let project = project.0 as u128;
    let tag = hmac::sign(
        SECRET.get_or_init(|| key(&new_secret())),
        &(sandbox << PROJECT.count_ones() | project).to_le_bytes(),
    );
    let signature = tag.as_ref().first_chunk().expect("a tag has 32 bytes");
    u128::from_le_bytes(*signature) & !PROJECT | project
}

/// Returns the project that was given this token for this sandbox, which may have ended since.
pub fn project_of(sandbox: u128, token: u128) -> Option<Project> {
    Some(Project((token & PROJECT) as usize)).filter(|project| issue(*project, sandbox) == token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_for_one_sandbox_and_no_bit_of_it_can_change() {
        let token = issue(Project(4999), 7);
        assert_eq!([7, 8].map(|sandbox| project_of(sandbox, token)), [Some(Project(4999)), None]);
        assert!((0..128).all(|bit| project_of(7, token ^ 1 << bit).is_none()));
    }
}
