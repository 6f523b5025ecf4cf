//! The memory that clients may fill with files, metadata and the text of running commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hyper::StatusCode;

use crate::refusal::Refusal;

/// Clones share what is left.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Counts>);

#[derive(Debug)]
struct Counts {
    left: AtomicU64,
    refusals: AtomicU64,
}

/// Bytes that go back to their budget when this is dropped.
#[derive(Debug)]
pub struct Charge {
    budget: Budget,
    bytes: u64,
}

impl Budget {
    pub fn new(bytes: u64) -> Self {
        Self(Arc::new(Counts { left: bytes.into(), refusals: 0.into() }))
    }

    /// Returns how many charges have been refused.
    pub fn refusals(&self) -> u64 {
        self.0.refusals.load(Ordering::Relaxed)
    }

    pub fn charge(&self, bytes: usize) -> Result<Charge, Refusal> {
        let bytes = bytes as u64;
        match self
            .0
            .left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes))
        {
            Ok(_) => Ok(Charge { budget: self.clone(), bytes }),
            Err(_) => {
                self.0.refusals.fetch_add(1, Ordering::Relaxed);
                let message = "the server holds as much for its clients as `serve.storage` allows";
                Err(Refusal::new(StatusCode::INSUFFICIENT_STORAGE, message))
            }
        }
    }
}

impl Charge {
    /// Changes how many bytes are charged. Only growth can be refused.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Refusal> {
        match bytes.checked_sub(self.bytes as usize) {
            Some(more) => self.budget.charge(more)?.bytes = 0,
            None => _ = self.budget.0.left.fetch_add(self.bytes - bytes as u64, Ordering::Relaxed),
        }
        self.bytes = bytes as u64;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.0.left.fetch_add(self.bytes, Ordering::Relaxed);
    }
}
