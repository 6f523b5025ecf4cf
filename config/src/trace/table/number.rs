//! Numbers as they are written in any locale: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5`.

use crate::decimal::Decimal;

/// A number's value under each decimal mark, where it is well formed under that mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Readings {
    pub point: Option<Decimal>,
    pub comma: Option<Decimal>,
}

impl Readings {
    pub fn of(text: &str) -> Self {
        if text.bytes().all(|byte| byte.is_ascii_digit()) {
            let whole = Decimal::parse(text);
            return Self { point: whole, comma: whole };
        }
        Self {
            point: Decimal::parse(text).or_else(|| read(text, '.', ',')),
            comma: read(text, ',', '.'),
        }
    }
}

/// Splits `1.5 GiB` into its number and the rest.
pub(super) fn split(text: &str) -> (&str, &str) {
    let mut before = None;
    let end = text.char_indices().find(|&(at, c)| {
        let belongs = match c {
            '0'..='9' | '.' | ',' => true,
            '+' | '-' | '−' => matches!(before, None | Some('e' | 'E')),
            'e' | 'E' => {
                text[at + 1..].starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-')
            }
            c => is_spacer(c),
        };
        before = Some(c);
        !belongs
    });
    let (number, rest) = text.split_at(end.map_or(text.len(), |(at, _)| at));
    (number.trim_end(), rest)
}

/// Whether `c` can only be a thousands separator.
fn is_spacer(c: char) -> bool {
    matches!(c, ' ' | '\u{a0}' | '\u{202f}' | '\u{2009}' | '\'' | '’' | '_')
}

fn read(text: &str, mark: char, other: char) -> Option<Decimal> {
    let unsigned = text.strip_prefix(['+', '-', '−']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once(mark).unwrap_or((unsigned, ""));
    let between = |c: char| c == other || is_spacer(c);
    if let Some((first, rest)) = whole.split_once(between) {
        let digits = |group: &str, fewest| {
            (fewest..=3).contains(&group.len()) && group.bytes().all(|byte| byte.is_ascii_digit())
        };
        // In India, every group but the last has two digits.
        let mut groups = rest.rsplit(between);
        let grouped = digits(first, 1)
            && !first.starts_with('0')
            && groups.next().is_some_and(|last| digits(last, 3))
            && groups.all(|group| digits(group, 2))
            && !(whole.contains(other) && whole.contains(is_spacer));
        if !grouped {
            return None;
        }
    }
    if unsigned.starts_with(['+', '-']) {
        return None;
    }
    let mut plain = String::with_capacity(text.len() + 1);
    plain.extend(text.starts_with(['-', '−']).then_some('-'));
    plain.extend(whole.chars().filter(|&c| !between(c)));
    if whole.len() < unsigned.len() {
        plain.extend([".", fraction]);
    }
    Decimal::parse(&plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thousandths(text: &str) -> [Option<i128>; 2] {
        let Readings { point, comma } = Readings::of(text);
        [point, comma].map(|reading| reading?.times(1_000))
    }

    #[test]
    fn only_one_mark_before_three_digits_can_mean_two_things() {
        assert_eq!(thousandths("1,234"), [Some(1_234_000), Some(1_234)]);
        assert_eq!(thousandths("1.234"), [Some(1_234), Some(1_234_000)]);
        assert_eq!(thousandths("0,234"), [None, Some(234)]);
        assert_eq!(thousandths("1234,567"), [None, Some(1_234_567)]);
        assert_eq!(thousandths("1,23"), [None, Some(1_230)]);
        assert_eq!(thousandths("1,234,567"), [Some(1_234_567_000), None]);
        assert_eq!(thousandths("12,34,567"), [Some(1_234_567_000), None]);
        assert_eq!(thousandths("1.234,5"), [None, Some(1_234_500)]);
        assert_eq!(thousandths("1 234,567"), [None, Some(1_234_567)]);
        assert_eq!(thousandths("1'234"), [Some(1_234_000); 2]);
        assert_eq!(thousandths("1,025E+02"), [None, Some(102_500)]);
        assert_eq!(thousandths("−1.5"), [Some(-1_500), None]);
    }

    #[test]
    fn digits_that_are_grouped_wrongly_are_no_number() {
        for text in ["", ",", "1,2,3", "12 34", "1.2.3", "03.04.2026", "1,234.5,6", "+-1"] {
            assert_eq!(thousandths(text), [None, None], "{text}");
        }
    }
}
