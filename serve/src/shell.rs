//! Reads the one thing of a shell command that a simulation can know: for how long it sleeps.

use sandtable_model::units::Span;

/// `sleep infinity` and anything longer takes a year.
const LONGEST: f64 = 365.0 * 86400.0;

/// Returns how long the `sleep` commands of a line take in all, and whether it has any others. Only
/// those count that stand by themselves between `;`, `&&` and line ends.
pub fn sleeps(line: &str) -> (Span, bool) {
    let (mut total, mut has_others) = (0.0, false);
    for command in commands(line).map(str::trim).filter(|command| !command.is_empty()) {
        let mut words = command.split_whitespace();
        let is_sleep = words.next() == Some("sleep") && words.clone().next().is_some();
        match words.map(seconds).sum::<Option<f64>>().filter(|_| is_sleep) {
            Some(seconds) => total += seconds,
            None => has_others = true,
        }
    }
    (Span((f64::min(total, LONGEST) * 1e9).round() as u64), has_others)
}

/// Splits a line into its commands. What is quoted stays whole, and so does all from the first
/// here-document on.
fn commands(line: &str) -> impl Iterator<Item = &str> {
    let (mut quote, mut is_escaped, mut is_text) = (None, false, false);
    let mut bytes = line.bytes().enumerate().filter_map(move |(at, byte)| {
        let rest = &line.as_bytes()[at..];
        match (quote, byte) {
            _ if is_text || std::mem::take(&mut is_escaped) => {}
            (None | Some(b'"'), b'\\') => is_escaped = true,
            (Some(open), _) => quote = quote.filter(|_| open != byte),
            (None, b'\'' | b'"' | b'`') => quote = Some(byte),
            (None, b';' | b'\n') => return Some(at..at + 1),
            (None, b'&') if rest.starts_with(b"&&") => {
                is_escaped = true;
                return Some(at..at + 2);
            }
            _ => is_text = rest.starts_with(b"<<"),
        }
        None
    });
    let mut from = Some(0);
    std::iter::from_fn(move || {
        let (start, separator) = (from?, bytes.next());
        from = separator.as_ref().map(|it| it.end);
        Some(&line[start..separator.map_or(line.len(), |it| it.start)])
    })
}

/// Reads an argument of `sleep`, such as `0.5`, `2m` or `infinity`.
fn seconds(word: &str) -> Option<f64> {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86400.0)].into_iter();
    let mut forms = units.filter_map(|(unit, size)| Some((word.strip_suffix(unit)?, size)));
    let (number, size) = forms.next().unwrap_or((word, 1.0));
    number.parse::<f64>().ok().filter(|number| *number >= 0.0).map(|number| number * size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sleep_that_stands_alone_counts() {
        for (line, milliseconds, has_others) in [
            ("sleep 2", 2000, false),
            (" sleep 1m 0.5s;\n", 60_500, false),
            ("cd /é && sleep 1; sleep .25 && ls", 1250, true),
            ("sleep infinity", 365 * 86_400_000, false),
            ("echo 'a; sleep 5; b' \"\\\"; sleep 5; \"", 0, true),
            ("cat <<END\nsleep 5\nEND", 0, true),
            ("sleep 5 &", 0, true),
            ("sleep -1; sleep nan; sleep; sleep $N", 0, true),
        ] {
            assert_eq!(sleeps(line), (Span(milliseconds * 1_000_000), has_others), "{line}");
        }
    }
}
