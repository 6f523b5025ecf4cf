//! The error that users see: what is wrong, where, and what to do about it.

use std::fmt;
use std::path::Path;

/// Why a command could not be carried out. Its `Display` form is the whole message.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

/// The cause of an [`Error`], which sets the exit status of `sim`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file or an argument is wrong, or asks for more than a stated limit.
    Input,
    /// The machine is at fault, as when its disk is full.
    Environment,
    /// A check ran, and its answer is no.
    Gate,
    /// The run was told to stop.
    Interrupted,
    /// Sandtable broke one of its own invariants.
    Internal,
}

/// A position in something that the user wrote.
#[derive(Clone, Debug)]
pub struct Place {
    /// A file's name, or a flag with its value.
    pub source: String,
    /// Counted from 1. A flag has no lines.
    pub line: Option<u64>,
    /// In characters, counted from 1.
    pub column: Option<usize>,
    /// The text of that line, or nothing.
    pub text: String,
}

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    place: Option<Place>,
    help: Option<String>,
}

/// Help lists at most this many names, which is enough for the keys of any table.
const MOST_LISTED: usize = 50;

impl ErrorKind {
    /// The status with which `sim` exits after such an error.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Gate => 1,
            Self::Input => 2,
            Self::Environment => 3,
            Self::Internal => 70,
            Self::Interrupted => 130,
        }
    }
}

impl Place {
    pub fn line(path: &Path, line: u64) -> Self {
        Self {
            source: path.display().to_string(),
            line: Some(line),
            column: None,
            text: String::new(),
        }
    }
}

impl Error {
    /// Returns the error's cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), place: None, help: None }))
    }

    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    pub fn unreadable(path: &Path, cause: &std::io::Error) -> Self {
        Self::input(format!("cannot read {}: {cause}", path.display()))
    }

    pub fn unwritable(path: &Path, cause: &std::io::Error) -> Self {
        Self::new(ErrorKind::Environment, format!("cannot write {}: {cause}", path.display()))
    }

    /// Points at `place`, unless the error already points somewhere more exact.
    pub fn at(mut self, place: Place) -> Self {
        self.0.place.get_or_insert(place);
        self
    }

    /// Drops the place, for an error in generated text that the user cannot look at.
    pub fn without_place(mut self) -> Self {
        self.0.place = None;
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Gives `help`, unless the error has some.
    pub fn or_help(mut self, help: String) -> Self {
        self.0.help.get_or_insert(help);
        self
    }

    /// Says in which of several runs it arose, or in what attempt.
    pub fn during(mut self, run: &str) -> Self {
        self.0.message = format!("{run}: {}", self.0.message);
        self
    }

    /// The message and the help, without the place.
    pub fn words(&self) -> (&str, &str) {
        (&self.0.message, self.0.help.as_deref().unwrap_or_default())
    }

    /// Offers the nearest of `known` as the right spelling of `wrong`, or else lists them.
    pub fn suggest<S: AsRef<str>>(self, wrong: &str, known: impl IntoIterator<Item = S>) -> Self {
        suggestion(wrong, known).into_iter().fold(self, Self::help)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, place, help, .. } = &*self.0;
        write!(f, "{}", printable(message, 500))?;
        let number = place.as_ref().and_then(|p| p.line).map(|n| n.to_string()).unwrap_or_default();
        let margin = " ".repeat(number.len().max(1));
        if let Some(place) = place {
            write!(f, "\n{margin} ┌─ {}", printable(&place.source, 500))?;
            if let Some(line) = place.line {
                write!(f, ":{line}")?;
            }
            if let Some(column) = place.column {
                write!(f, ":{column}")?;
            }
            if !place.text.is_empty() {
                write!(f, "\n{number:1} │ {}", printable(place.text.trim_end(), 160))?;
            }
        }
        match help {
            Some(help) => write!(f, "\n{margin} = help: {}", printable(help, 800)),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// Returns help that offers the nearest of `known` in place of `wrong`, or else lists them.
pub fn suggestion<S: AsRef<str>>(
    wrong: &str,
    known: impl IntoIterator<Item = S>,
) -> Option<String> {
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    Some(match (nearest(wrong, &known), known.len()) {
        (Some(name), _) => format!("did you mean `{name}`?"),
        (None, 0) => return None,
        (None, ..=MOST_LISTED) => format!("expected one of `{}`", known.join("`, `")),
        (None, n) => format!("expected one of {n} names, such as `{}`", known[..3].join("`, `")),
    })
}

/// Returns the one of `known` of which `wrong` is most likely a misspelling.
pub fn nearest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
    let wrong: String = wrong.to_lowercase().chars().take(80).collect();
    let similarity = |name: &'a String| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name);
    let alike = known.into_iter().map(similarity).filter(|(similarity, _)| *similarity > 0.8);
    alike.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Users' text made safe for a terminal: no control characters, and at most `most` characters.
pub fn printable(text: &str, most: usize) -> String {
    let visible = |c: char| match c {
        '\t' => ' ',
        c if c.is_control() => '\u{fffd}',
        c => c,
    };
    let cut = text.chars().nth(most).map(|_| '…');
    text.chars().take(most).map(visible).chain(cut).collect()
}
