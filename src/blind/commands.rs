//! The shell commands of a rollout, and the idle turns between them.

use std::path::Path;
use std::time::Duration;

use sandtable_model::random::Stream;

use crate::error::{Error, Place};
use crate::scenario::read_text;

/// The first is always first, and the others come in any order.
pub struct Commands(pub Vec<String>);

const MOST_COMMANDS: usize = 100;
/// A turn takes from the first of these seconds to the second.
const TURNS: [f64; 2] = [0.05, 0.35];

impl Commands {
    pub fn usual() -> Self {
        Self::parse(include_str!("commands.txt"))
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let file = std::fs::File::open(path).map_err(|cause| Error::unreadable(path, &cause))?;
        let commands = Self::parse(&read_text(path, file)?);
        match commands.0.len() {
            1..=MOST_COMMANDS => Ok(commands),
            count => Err(Error::input(format!(
                "this has {count} commands, and needs 1 to {MOST_COMMANDS}"
            ))
            .at(Place::line(path, 1))
            .help("write one line of shell for each")),
        }
    }

    fn parse(text: &str) -> Self {
        let lines = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
        Self(lines.map(String::from).collect())
    }

    /// Returns the turns and commands of the script with this number, which is the same in every run.
    pub fn script(&self, number: u64) -> impl Iterator<Item = (Duration, &str)> {
        let (stream, others) = (Stream::named(number, &["blind"]), self.0.len() as u64 - 1);
        (0..=others).map(move |step| {
            let at = step.checked_sub(1).map_or(0, |step| 1 + stream.shuffled(step, others));
            let turn = TURNS[0] + (TURNS[1] - TURNS[0]) * stream.child(step).share();
            (Duration::from_secs_f64(turn), self.0[at as usize].as_str())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_script_runs_each_command_once_and_the_first_first() {
        let commands = Commands::parse("# a comment\r\n\r\n a \r\nb\r\nc\r\nd");
        let orders: std::collections::BTreeSet<String> =
            (0..200).map(|number| commands.script(number).map(|(_, it)| it).collect()).collect();
        assert_eq!(Vec::from_iter(orders), ["abcd", "abdc", "acbd", "acdb", "adbc", "adcb"]);
    }
}
