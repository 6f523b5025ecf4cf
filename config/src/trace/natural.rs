//! The order in which people count names: `w-2` before `w-10`.

use std::cmp::Ordering;

/// Compares runs of digits by value and the rest by byte. Only identical names are equal.
pub(super) fn compare(a: &[u8], b: &[u8]) -> Ordering {
    // What both start with decides nothing, unless it ends within a number.
    let shared = a.iter().zip(b).take_while(|(x, y)| x == y).count();
    let from = a[..shared].iter().rposition(|c| !c.is_ascii_digit()).map_or(0, |i| i + 1);
    let (mut left, mut right) = (&a[from..], &b[from..]);
    while let (Some(x), Some(y)) = (left.first(), right.first()) {
        let order = if x.is_ascii_digit() && y.is_ascii_digit() {
            let (x, y) = (take_number(&mut left), take_number(&mut right));
            x.len().cmp(&y.len()).then_with(|| x.cmp(y))
        } else {
            (left, right) = (&left[1..], &right[1..]);
            x.cmp(y)
        };
        if order.is_ne() {
            return order;
        }
    }
    left.len().cmp(&right.len()).then_with(|| a.cmp(b))
}

/// Removes the leading digits of `text`, and returns them without their leading zeros.
fn take_number<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    let (digits, rest) = text.split_at(text.iter().take_while(|c| c.is_ascii_digit()).count());
    *text = rest;
    &digits[digits.iter().take_while(|&&c| c == b'0').count()..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_within_names_go_by_value() {
        let sorted = [
            "",
            "9",
            "w",
            "w-02",
            "w-2",
            "w-2.9",
            "w-2.10",
            "w-10",
            "w-99999999999999999999",
            "w-a",
        ];
        for (i, a) in sorted.iter().enumerate() {
            for (j, b) in sorted.iter().enumerate() {
                assert_eq!(compare(a.as_bytes(), b.as_bytes()), i.cmp(&j), "{a} and {b}");
            }
        }
    }
}
