//! Damaged text is read or refused as bad input, and never makes a panic.

use std::path::Path;

use sandtable_e2b::client::Address;
use sandtable_model::random::Random;
use sandtable_oci::Reference;
use sandtable_serve::catalog::Name;
use sandtable_serve::egress::Pattern;

use super::{Fault, Verdict};
use crate::error::{Error, ErrorKind};
use crate::scenario::Layers;
use crate::scenario::quantity;
use crate::study::sweep::Grid;
use crate::trace::{self, Condition, Options, Window};

/// What a typo puts in the place of up to three characters.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "", "", "", "", "-", "[", "]", "{", "}", "(", "=", ",", ";", ".", "..", ":", "/", "@", "*", "%",
    "'", "\"", "\\", "#", "&", "\n", "\r", " ", "\0", "é", "−", "\u{feff}", "0", "1", "9", "a", "e",
    "m", "s", "d", "Gi", "1e30", "1e-30", "1e999", "nan", "inf", "18446744073709551616",
];

type Reader = fn(&str);

/// Sound text, and a reader of it that neither a scenario nor a trace reaches.
const WORDS: &[(&str, Reader)] = &[
    ("localhost:5000/team/image-1:v1.2", |it| _ = it.parse::<Reference>()),
    ("[::1]:80/a@sha256:0123456789abcdef0123456789abcdef", |it| _ = it.parse::<Reference>()),
    ("oci:image.tar:latest", |it| _ = it.parse::<Reference>()),
    ("*.example.com", |it| _ = it.parse::<Pattern>()),
    ("[::ffff:10.0.0.0]/104", |it| _ = it.parse::<Pattern>()),
    ("https://localhost:3000/api", |it| _ = Address::parse(it)),
    ("team/base:v1", |it| _ = Name::parse(it)),
    ("2026-03-29T10:00:00+01:00..1h30m", |it| _ = Window::parse(it)),
    ("cpu>=1.5", |it| _ = Condition::parse(it)),
    ("1h30m15.5s", |it| _ = quantity::span(it)),
    ("nodes.n.cores=1..64:x2", axis),
    ("nodes.n.memory=1GiB..4GiB:512MiB", axis),
    ("workloads.w.think={ exp = '1s' },'2s',[1]", axis),
];

fn axis(text: &str) {
    // So many seeds leave room for only 1,000 values, which are quick to spell out.
    _ = Grid::new(Layers::default(), &[text.into()], 1000);
}

/// Returns the text with one to three typos.
pub fn damage(text: &str, random: &mut Random) -> String {
    let mut text: Vec<_> = text.chars().collect();
    for _ in 0..=random.draw().below(3) {
        let at = random.draw().below(text.len() + 1);
        let end = text.len().min(at + random.draw().below(4));
        text.splice(at..end, PIECES[random.draw().below(PIECES.len())].chars());
    }
    text.into_iter().collect()
}

pub fn in_words(random: &mut Random) {
    WORDS.iter().for_each(|(text, read)| read(&damage(text, random)));
}

pub fn in_a_scenario(text: &str, random: &mut Random) -> Verdict {
    let text = damage(text, random);
    let read = crate::presets::layers_from_text(&text).and_then(Layers::resolve);
    judge(read.err(), "┌─ scenario")
}

/// Damages the trace at `path`, and reads it.
pub fn in_a_trace(path: &Path, random: &mut Random) -> Result<Verdict, Error> {
    let damaged = std::fs::read_to_string(path).map(|text| damage(&text, random));
    let written = damaged.and_then(|text| std::fs::write(path, text));
    written.map_err(|cause| Error::unwritable(path, &cause))?;
    let options = Options { skip_bad_rows: random.draw().below(2) == 0, ..Options::default() };
    Ok(judge(trace::read(path, &options).err(), &path.to_string_lossy()))
}

/// A refusal must be one of bad input, and name the `place`.
fn judge(refusal: Option<Error>, place: &str) -> Verdict {
    match refusal.filter(|it| it.kind() != ErrorKind::Input || !it.to_string().contains(place)) {
        Some(error) => {
            Verdict::Faulty(Fault::Refusal, format!("a typo gave no clear error: {error}"))
        }
        None => Verdict::Sound,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_points_nowhere_is_a_fault() {
        assert_eq!(judge(Some(Error::input("t.csv is empty")), "t.csv"), Verdict::Sound);
        for error in [Error::input("it is empty"), Error::new(ErrorKind::Internal, "t.csv")] {
            assert!(matches!(judge(Some(error), "t.csv"), Verdict::Faulty(Fault::Refusal, _)));
        }
    }
}
