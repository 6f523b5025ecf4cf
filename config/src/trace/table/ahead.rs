//! Unpacks, decodes and splits a table's rows on a thread of their own, while the rows before them are
//! given their meaning.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Scope};

use super::Fault;
use super::record::{Packed, Record};
use super::rows::Rows;
use crate::error::{Error, ErrorKind};

/// A block ends once it has this many bytes.
const BLOCK_BYTES: usize = 256 << 10;
const BLOCKS: usize = 4;

/// The rows that the thread has read, in order.
pub(super) struct Ahead {
    full: Receiver<Block>,
    empty: Sender<Block>,
    block: Block,
    taken: usize,
}

#[derive(Default)]
struct Block {
    records: Packed,
    /// What follows the rows, unless that is the next block.
    stop: Option<Stop>,
}

enum Stop {
    Fault(Fault),
    End,
}

impl Ahead {
    pub fn start<'a>(scope: &'a Scope<'a, '_>, mut rows: Rows<'a>) -> Result<Self, Error> {
        let ((filled, full), (empty, emptied)) = (mpsc::channel(), mpsc::channel::<Block>());
        (1..BLOCKS).for_each(|_| _ = empty.send(Block::default()));
        let read = move || {
            let mut record = Record::default();
            for mut block in emptied {
                block.fill(&mut rows, &mut record);
                let is_last = matches!(block.stop, Some(Stop::End | Stop::Fault(Fault::File(_))));
                if filled.send(block).is_err() || is_last {
                    return;
                }
            }
        };
        thread::Builder::new().spawn_scoped(scope, read).map_err(|cause| {
            Error::new(ErrorKind::Environment, format!("cannot start a thread: {cause}"))
        })?;
        Ok(Self { full, empty, block: Block::default(), taken: 0 })
    }

    /// Reads the next row into `record`, if there is one.
    #[inline]
    pub fn next(&mut self, record: &mut Record) -> Result<bool, Fault> {
        while self.taken == self.block.records.count() {
            match self.block.stop.take() {
                Some(Stop::Fault(fault)) => return Err(fault),
                Some(Stop::End) => return Ok(false),
                None => {}
            }
            let _ = self.empty.send(std::mem::take(&mut self.block));
            self.taken = 0;
            // Only a panic ends the thread early, and its scope passes that on.
            let Ok(block) = self.full.recv() else { return Ok(false) };
            self.block = block;
        }
        self.block.records.unpack(self.taken, record);
        self.taken += 1;
        Ok(true)
    }
}

impl Block {
    fn fill(&mut self, rows: &mut Rows<'_>, record: &mut Record) {
        self.records.clear();
        while self.stop.is_none() && self.records.size() < BLOCK_BYTES {
            match rows.next(record) {
                Ok(true) => self.records.push(record),
                Ok(false) => self.stop = Some(Stop::End),
                Err(fault) => self.stop = Some(Stop::Fault(fault)),
            }
        }
    }
}
