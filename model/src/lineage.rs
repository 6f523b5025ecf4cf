//! A sandbox's index says where it comes from: its workload's nth request, which retry of that it is,
//! and which child of that retry's fork. So a retry asks for the same work wherever it falls in a run.

const CHILD: u32 = 40;
const RETRY: u32 = 52;

/// The most children of one fork, and the most retries of one request.
pub const MOST: u64 = (1 << (RETRY - CHILD)) - 1;

/// The index of the first attempt that it descends from.
#[inline(always)]
pub fn original(index: u64) -> u64 {
    index & ((1 << CHILD) - 1)
}

/// Which child it is, counted from 1, or else 0.
#[inline(always)]
pub fn child(index: u64) -> u64 {
    index >> CHILD & MOST
}

/// How many attempts came before it, or before its parent.
#[inline(always)]
pub fn retry(index: u64) -> u64 {
    index >> RETRY
}

#[inline(always)]
pub fn join(original: u64, retry: u64, child: u64) -> u64 {
    original | child << CHILD | retry << RETRY
}

/// Returns the index of a child's parent, and any other index unchanged.
pub fn parent(index: u64) -> u64 {
    join(original(index), retry(index), 0)
}
