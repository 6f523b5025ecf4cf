//! The outputs that a client has yet to take, in order.

use std::collections::VecDeque;

use crate::api::{ApiError, Output, Reply, RequestId};

#[derive(Default)]
pub(super) struct Outbox {
    outputs: VecDeque<Output>,
    /// Whether the client has stopped listening.
    is_closed: bool,
    requests: u64,
}

impl Outbox {
    #[inline(always)]
    pub fn push(&mut self, output: Output) {
        if !self.is_closed {
            self.outputs.push_back(output);
        }
    }

    #[inline(always)]
    pub fn reply(&mut self, request: RequestId, result: Result<Reply, ApiError>) {
        self.push(Output::Reply(request, result));
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.outputs.is_empty()
    }

    /// An id for a request that is neither a create nor a command.
    #[inline]
    pub fn next_request(&mut self) -> RequestId {
        self.requests += 1;
        RequestId::Control(self.requests)
    }

    /// Drops all later outputs.
    pub fn close(&mut self) {
        self.is_closed = true;
    }
}
