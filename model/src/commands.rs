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
