//! A workload's shell commands, and what its clients put up with from any command.

use crate::units::{Bytes, Span};

#[derive(Clone, Debug)]
pub struct Commands {
    /// One for each step, and then from the first again. Empty where commands are only costs.
    pub texts: Vec<String>,
    /// Whether the workload's `exec` says what they cost.
    pub are_costed: bool,
    /// From a command's issue. Never zero.
    pub timeout: Option<Span>,
    pub max_output: Bytes,
    /// Whether a sandbox goes on after a command whose exit status is not 0.
    pub forgives_errors: bool,
}

/// The most bytes in the text of one command.
pub const LONGEST_COMMAND: usize = 64 << 10;

/// Whether a shell can be given `text`. The error completes a sentence about it.
pub fn check_command(text: &str) -> Result<(), &'static str> {
    match text {
        _ if text.trim().is_empty() => Err("is empty"),
        _ if text.contains('\0') => Err("cannot hold a zero byte"),
        _ if text.len() > LONGEST_COMMAND => Err("is over the limit of 64 KiB"),
        _ => Ok(()),
    }
}
