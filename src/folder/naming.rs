//! Chooses a folder for results when the user names none.

use std::path::{Path, PathBuf};

use sandtable_model::random::Stream;

const LONGEST: usize = 120;

/// Returns `reports/NAME` followed by each of `changes`, in characters that any file system takes.
pub fn default_path(name: &str, changes: &[String]) -> PathBuf {
    let parts: Vec<&str> =
        std::iter::once(name).chain(changes.iter().map(String::as_str)).collect();
    let safe = |c: char| if c.is_alphanumeric() || "-_.=+".contains(c) { c } else { '_' };
    let full: String = parts.join("+").chars().filter(|c| !"\"' ".contains(*c)).map(safe).collect();
    let mut folder = full.trim_matches('.').to_owned();
    if folder.is_empty() || folder.len() > LONGEST {
        while folder.len() > LONGEST {
            folder.pop();
        }
        folder += &format!("-{:08x}", Stream::named(0, &parts).bits() as u32);
    }
    Path::new("reports").join(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_named_and_cannot_leave_the_reports_folder() {
        let changes = ["nodes.metal.count=120".to_owned(), "x=\"../../5/s\"".to_owned()];
        assert_eq!(default_path("burst", &[]), Path::new("reports/burst"));
        assert_eq!(
            default_path("burst", &changes),
            Path::new("reports/burst+nodes.metal.count=120+x=.._.._5_s")
        );
        assert_eq!(default_path("..", &[]).components().count(), 2);
        assert!(!default_path("..", &[]).ends_with(".."));
    }

    #[test]
    fn long_names_are_cut_but_stay_apart() {
        let [one, other] = ["1", "2"].map(|end| default_path("a", &["é".repeat(300) + end]));
        assert_ne!(one, other);
        assert!(one.as_os_str().len() < 255);
    }
}
