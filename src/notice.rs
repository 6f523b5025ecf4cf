//! Notes and warnings for the user, on standard error.

use std::io::Write;

use crate::error::printable;

/// Prints each note on a line of its own, after its `kind`, such as "warning".
pub fn tell(kind: &str, notes: &[String]) {
    for note in notes.iter().map(|note| printable(note, 500)) {
        match crate::caller::current() {
            Some(caller) => caller.console.tell(kind, &note),
            None => _ = writeln!(std::io::stderr(), "{kind}: {note}"),
        }
    }
}
