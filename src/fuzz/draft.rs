//! A scenario as a list of keys, which can be taken away one by one.

use std::fmt;

#[derive(Clone, Default)]
pub struct Draft {
    pub seed: u64,
    pub lines: Vec<Line>,
}

#[derive(Clone)]
pub struct Line {
    /// The name of the line's table, which is empty at the top level.
    pub table: String,
    pub key: &'static str,
    pub value: &'static str,
    /// Whether a sound run needs this line to drain. Shrinking removes it only with its table.
    pub heals: bool,
}

impl Draft {
    pub fn has(&self, table: &str, key: &str) -> bool {
        self.lines.iter().any(|line| line.table == table && line.key == key)
    }

    /// Shrinks the draft for as long as `fails` still holds.
    pub fn shrink(mut self, mut fails: impl FnMut(&Self) -> bool) -> Self {
        let mut at = 0;
        while let Some(line) = self.lines.get(at) {
            let smaller = self.simpler(line).into_iter().find(&mut fails);
            (self, at) = smaller.map_or((self, at + 1), |smaller| (smaller, 0));
        }
        self
    }

    /// Returns the drafts without the line's table, without the line, and with 1 as its value.
    fn simpler(&self, line: &Line) -> Vec<Self> {
        let changed = |change: &dyn Fn(&Line) -> Option<Line>| Self {
            seed: self.seed,
            lines: self.lines.iter().filter_map(change).collect(),
        };
        let is_it = |other: &Line| std::ptr::eq(other, line);
        let opens = self.lines.iter().find(|other| other.table == line.table).is_some_and(is_it);
        let mut drafts = Vec::new();
        if opens && line.table != "scheduler" {
            drafts.push(changed(&|other| (other.table != line.table).then(|| other.clone())));
        }
        if !line.heals {
            drafts.push(changed(&|other| (!is_it(other)).then(|| other.clone())));
        }
        if line.value.parse().is_ok_and(|count: u64| count > 1) {
            let value = |other: &Line| if is_it(other) { "1" } else { other.value };
            drafts.push(changed(&|other| Some(Line { value: value(other), ..other.clone() })));
        }
        drafts
    }
}

impl fmt::Display for Draft {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "seed = {}", self.seed)?;
        for lines in self.lines.chunk_by(|one, next| one.table == next.table) {
            if !lines[0].table.is_empty() {
                writeln!(out, "\n[{}]", lines[0].table)?;
            }
            lines.iter().try_for_each(|line| writeln!(out, "{} = {}", line.key, line.value))?;
        }
        Ok(())
    }
}
