//! Vectors of millions of rows, kept near their length so that a trace fits under a cap on memory.

/// Makes room for `more` items, growing by an eighth where `push` would double.
pub(super) fn make<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        items.reserve_exact(more + items.len() / 8);
    }
}

pub(super) fn push<T>(items: &mut Vec<T>, item: T) {
    make(items, 1);
    items.push(item);
}

/// Gives back the room of a vector that is being emptied into another.
pub(super) fn release<T>(items: &mut Vec<T>) {
    if items.capacity() - items.len() > items.len() / 8 + 1024 {
        items.shrink_to_fit();
    }
}
