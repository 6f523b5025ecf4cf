//! A sandbox's access token. It is signed, so that any thread can tell whose it is, and a forged
//! one uses up no project's rate of requests.

use std::sync::LazyLock;

use ring::hmac;
use ring::rand::SystemRandom;

use crate::templates::Project;

/// The token's last bits are its project, and the others are the signature.
const PROJECT: u128 = 0xffff;

static SECRET: LazyLock<hmac::Key> = LazyLock::new(|| {
    hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).expect("the system has entropy")
});

/// Returns the token of a project's sandbox, whose id has at most 112 bits.
pub fn issue(project: Project, sandbox: u128) -> u128 {
    let project = project.0 as u128;
    let tag = hmac::sign(&SECRET, &(sandbox << PROJECT.count_ones() | project).to_le_bytes());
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
