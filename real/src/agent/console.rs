//! The agent's end of the probe guest's serial port, or of the process guest's pipes.
//!
//! A command's state is here and not in a future, so the command survives a swap to disk.

use std::collections::VecDeque;

use super::child::{Child, Exited};
use super::work::{DONE, READY, RECEIPT, WANTS_RECEIPT};
use crate::access::{MAX_WORDS, MISREAD};

#[derive(Default)]
pub struct Console {
    /// Firecracker may pause a vCPU between a port access and the end of its instruction, and a
    /// snapshot then makes the access again. A receipt shows that no byte is left to be read twice,
    /// and that an answer before it is one that was written twice.
    pub wants_receipts: bool,
    pub has_misread: bool,
    unsent: VecDeque<Vec<u64>>,
    awaited: Option<u8>,
}

impl Console {
    pub fn expect_boot(&mut self) {
        self.awaited = Some(READY);
    }

    /// Queues memory accesses and then fixed work, which [`Console::finish`] sends to the guest.
    pub fn enqueue(&mut self, access_words: &[u64], work: u64) {
        let mut batches: Vec<_> = access_words.chunks(MAX_WORDS - 1).map(Vec::from).collect();
        let last = (batches.pop().unwrap_or_default(), work);
        for (mut batch, work) in batches.into_iter().map(|batch| (batch, 0)).chain([last]) {
            batch.push(if self.wants_receipts { work | WANTS_RECEIPT } else { work });
            self.unsent.push_back(batch);
        }
    }

    pub async fn finish(&mut self, child: &mut Child) -> Result<(), Exited> {
        loop {
            while self.awaited.is_some() {
                self.receive(child.output().await?);
            }
            let Some(batch) = self.unsent.front() else { return Ok(()) };
            let has_receipt = batch.last().is_some_and(|work| work & WANTS_RECEIPT != 0);
            child.send(&Vec::from_iter(batch.iter().flat_map(|word| word.to_le_bytes()))).await?;
            self.unsent.pop_front();
            self.awaited = Some(if has_receipt { RECEIPT } else { DONE });
        }
    }

    /// Waits until the guest has read all that it was sent, if receipts are turned on.
    pub async fn await_receipt(&mut self, child: &mut Child) -> Result<(), Exited> {
        while self.awaited == Some(RECEIPT) {
            self.receive(child.output().await?);
        }
        Ok(())
    }

    pub fn receive(&mut self, output: &[u8]) {
        for &byte in output {
            match (self.awaited, byte) {
                (Some(RECEIPT), RECEIPT) => self.awaited = Some(DONE),
                (Some(READY), READY) | (Some(DONE), DONE) => self.awaited = None,
                (Some(DONE), MISREAD) => (self.awaited, self.has_misread) = (None, true),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_a_snapshot_repeats_does_not_end_the_next_command() {
        let mut console = Console { awaited: Some(RECEIPT), ..Console::default() };
        console.receive(&[DONE, RECEIPT, RECEIPT]);
        assert_eq!(console.awaited, Some(DONE));
        console.receive(&[DONE]);
        assert_eq!(console.awaited, None);
    }
}
