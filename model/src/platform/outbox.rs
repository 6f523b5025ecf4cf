//! The outputs that a client has yet to take, in order.

use std::collections::VecDeque;

use crate::api::{ApiError, Output, Reply, RequestId};

#[derive(Default)]
pub(super) struct Outbox {
    /// Most events have one output at most, which then passes through no queue.
    first: Option<Output>,
    rest: VecDeque<Output>,
    /// Whether the client has stopped listening.
    is_closed: bool,
    requests: u64,
}

impl Outbox {
    #[inline(always)]
    pub fn push(&mut self, output: Output) {
        if self.is_empty() & !self.is_closed {
            self.first = Some(output);
        } else {
            self.push_back(output);
        }
    }

    #[inline(always)]
    pub fn reply(&mut self, request: RequestId, result: Result<Reply, ApiError>) {
        self.push(Output::Reply(request, result));
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<Output> {
        self.first.take().or_else(|| self.rest.pop_front())
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.is_none() & self.rest.is_empty()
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

    #[inline(never)]
    fn push_back(&mut self, output: Output) {
        self.rest.extend((!self.is_closed).then_some(output));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_leave_in_the_order_that_they_came_also_when_taken_in_between() {
        let output = |number| Output::Reply(RequestId::Control(number), Ok(Reply::Done));
        let mut outbox = Outbox::default();
        [1, 2].into_iter().for_each(|number| outbox.push(output(number)));
        assert_eq!(outbox.pop(), Some(output(1)));
        outbox.push(output(3));
        assert_eq!(
            [outbox.pop(), outbox.pop(), outbox.pop()],
            [Some(output(2)), Some(output(3)), None]
        );
    }
}
