//! `sim completions`.

use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;

use super::arguments::Arguments;
use crate::trace::{DateOrder, Format};

/// Made in memory, since the generator panics if a write fails.
pub fn script(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut with_values(Arguments::command(), shell),
        "sim",
        &mut script,
    );
    script
}

/// Lists values for the flags that take more than their list, and so cannot have it when parsed.
fn with_values(command: Command, shell: Shell) -> Command {
    let list = |flag: Arg| match flag.get_long() {
        Some("format") if flag.get_default_values().is_empty() => {
            flag.value_parser(<Format as strum::VariantNames>::VARIANTS.to_vec())
        }
        Some("dates") => flag.value_parser(<DateOrder as strum::VariantNames>::VARIANTS.to_vec()),
        // Only bash still offers a hosts file where no listed value matches.
        Some("on") if shell == Shell::Bash => match flag.get_default_values() {
            [] => flag.value_parser(["firecracker", "process"]),
            _ => flag.value_parser(["sim", "firecracker", "process"]),
        },
        _ => flag,
    };
    command.mut_args(list).mut_subcommands(|command| with_values(command, shell))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn bash_completes_worlds_formats_and_date_orders() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, script(Shell::Bash)).unwrap();
        let ask = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _sim sim "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}""#;
        for (line, offered) in [
            ("sim run s.toml --on ", "sim firecracker process"),
            ("sim twin s.toml --on ", "firecracker process"),
            ("sim trace stats t --format az", "azure-functions azure-vm"),
            ("sim replay t --dates d", "day-first"),
        ] {
            let mut bash = std::process::Command::new("bash");
            let said = bash.args(["-c", ask]).arg(file.path()).args(line.split(' ')).output();
            assert_eq!(String::from_utf8(said.unwrap().stdout).unwrap().trim(), offered, "{line}");
        }
    }
}
