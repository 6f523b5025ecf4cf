//! Follows the README and each page of the manual as a reader would.
//!
//! A page's fenced blocks are taken in order, in a scratch folder of its own:
//!
//! - A `toml` or `csv` block whose first line is `# NAME` is saved under that name.
//! - Each `sim` line of an `sh` block must exit with 0, or with N if it ends in `# exits with N`.
//! - Each line of a `text` block that directly follows must be among what those commands printed.
//! - `sim serve` runs until a command that is not `sim sandboxes`, and is then stopped.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use walkdir::WalkDir;

use crate::program::{Desk, in_project, skip};
use crate::server::Server;

/// Commands that are too heavy for a test as they stand, and the flags that it adds to them.
const LIGHTENED: [(&str, &str); 4] = [
    ("run scenarios/burst.toml", "--set duration=20s"),
    ("plan scenario.toml --least", "--no-sensitivity"),
    ("plan scenario.toml --most", "--seeds 2"),
    ("plan team.toml --cheapest", "--seeds 1 --no-sensitivity"),
];

#[derive(Default)]
struct Page {
    path: PathBuf,
    blocks: Vec<Block>,
    links: Vec<String>,
    anchors: Vec<String>,
}

struct Block {
    language: String,
    text: String,
    follows_commands: bool,
}

impl Page {
    fn read(path: &Path) -> Self {
        let source = fs::read_to_string(path).unwrap();
        let mut page = Self { path: path.to_owned(), ..Self::default() };
        let (mut language, mut text) = (String::new(), String::new());
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                    language = info.into_string();
                    text.clear();
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push(Block {
                    language: std::mem::take(&mut language),
                    text: text.clone(),
                    follows_commands: page.blocks.last().is_some_and(|last| last.language == "sh"),
                }),
                Event::Text(part) | Event::Code(part) => text.push_str(&part),
                _ => {}
            }
        }
        page
    }

    fn name(&self) -> String {
        self.path.strip_prefix(in_project("")).unwrap().display().to_string()
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let mut anchor = heading.to_lowercase().replace(' ', "-");
    anchor.retain(|c| c.is_alphanumeric() || "-_".contains(c));
    anchor
}

fn files_below(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new(in_project(folder)).sort_by_file_name().into_iter();
    entries.map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file())
}

fn manual() -> impl Iterator<Item = PathBuf> {
    files_below("docs").filter(|path| path.extension().is_some_and(|ending| ending == "md"))
}

fn pages() -> impl Iterator<Item = Page> {
    manual().chain([in_project("README.md")]).map(|path| Page::read(&path))
}

/// Someone who follows one page.
struct Reader {
    page: String,
    desk: Desk,
    /// The files that commands which were only parsed would have written.
    unwritten: HashSet<String>,
    server: Option<Server>,
}

impl Reader {
    fn new(page: String, desk: Desk) -> Self {
        Self { page, desk, unwritten: HashSet::new(), server: None }
    }

    fn follow(page: &Page) {
        let desk = Desk::with(&[]);
        for file in ["scenarios", "traces", "examples"].into_iter().flat_map(files_below) {
            let copy = desk.path("").join(file.strip_prefix(in_project("")).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
        let mut reader = Self::new(page.name(), desk);
        let mut printed = String::new();
        for Block { language, text, follows_commands } in &page.blocks {
            match language.as_str() {
                "toml" | "csv" => {
                    if let Some(name) = text.lines().next().unwrap().strip_prefix("# ") {
                        fs::write(reader.desk.path(name), text).unwrap();
                    }
                }
                "sh" => printed = text.lines().map(|line| reader.enter(line)).collect(),
                "text" if *follows_commands => {
                    for line in text.lines() {
                        assert!(
                            printed.contains(line),
                            "{}: no `{line}` in\n{printed}",
                            reader.page
                        );
                    }
                }
                _ => {}
            }
        }
    }

    /// Enters one line of a shell, and returns what it printed.
    fn enter(&mut self, line: &str) -> String {
        // A substitution such as `$(uname -r)` stays one word.
        let quoted = line.replace("$(", "'$(").replace(')', ")'");
        let words = shlex::split(if line.contains("$(") { &quoted } else { line }).unwrap();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        if let Some(server) = self.server.take_if(|_| !words.starts_with(&["sim", "sandboxes"])) {
            // This stands for the reader's harness.
            server.run(&server.create("base"), "true");
            server.stop();
        }
        match words[..] {
            [] => {}
            ["sim", "serve", ref arguments @ ..] if self.needs(arguments).is_none() => {
                let mut command = self.desk.command("serve --listen 127.0.0.1:0");
                command.args(arguments);
                self.server = Some(Server::of(command));
            }
            ["sim", ref arguments @ ..] => match self.needs(arguments) {
                None => return self.run(line, arguments),
                Some(need) => self.parse(line, arguments, need),
            },
            ["cargo", "run", "--release", "--", ref arguments @ ..] => {
                self.parse(line, arguments, "cargo");
            }
            _ => skip(&self.page, &format!("`{line}` is another program's command")),
        }
        String::new()
    }

    /// What a command needs that a test cannot count on.
    fn needs(&self, arguments: &[&str]) -> Option<&'static str> {
        arguments.iter().find_map(|&word| match word {
            "--on" => Some("a real host"),
            "--proxy" => Some("another service"),
            "--slurm" => Some("Slurm"),
            "--kernel" => Some("a kernel and a root file system"),
            _ => self.unwritten.contains(word).then_some("the results of a real host"),
        })
    }

    fn run(&self, line: &str, arguments: &[&str]) -> String {
        let mut arguments = arguments.to_vec();
        let command = arguments.join(" ");
        if let Some((_, flags)) = LIGHTENED.iter().find(|(start, _)| command.starts_with(start)) {
            skip(&self.page, &format!("the full size of `sim {command}`: it runs with {flags}"));
            arguments.extend(flags.split(' '));
        }
        let status = line.split_once("# exits with ").map_or(0, |(_, n)| n.parse().unwrap());
        String::from_utf8(self.expect(line, &arguments, status).stdout).unwrap()
    }

    /// The parser refuses an unknown command or flag before it comes to a final `--help`.
    fn parse(&mut self, line: &str, arguments: &[&str], need: &str) {
        let own = arguments.split(|word| *word == "--").next().unwrap();
        self.expect(line, &[own, &["--help"]].concat(), 0);
        let outputs = arguments.windows(2).filter(|pair| pair[0] == "--out");
        self.unwritten.extend(outputs.map(|pair| pair[1].to_owned()));
        skip(&self.page, &format!("`{line}` needs {need}, so it was only parsed"));
    }

    fn expect(&self, line: &str, arguments: &[&str], status: i32) -> Output {
        let mut command = self.desk.command(arguments[0]);
        if let Some(Server { url, key, .. }) = &self.server {
            command.envs([("E2B_API_URL", url), ("E2B_SANDBOX_URL", url), ("E2B_API_KEY", key)]);
        }
        let output = command.args(&arguments[1..]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{}: {line}\n{said}", self.page);
        output
    }
}

/// The module `lessons` runs the lessons' commands, and checks their results against theory.
/// `PAGES=rl-job cargo test --test suite manual` follows only the pages whose path holds `rl-job`.
#[test]
fn every_command_does_what_its_page_says() {
    let lessons = in_project("docs/lessons");
    let wanted = std::env::var("PAGES").unwrap_or_default();
    let pages = pages().filter(|page| wanted.split(',').any(|part| page.name().contains(part)));
    std::thread::scope(|scope| {
        for page in pages.filter(|page| !page.path.starts_with(&lessons)) {
            scope.spawn(move || Reader::follow(&page));
        }
    });
}

#[test]
#[should_panic(expected = "unexpected argument '--repeat'")]
fn a_command_that_is_only_parsed_still_fails_on_an_unknown_flag() {
    let mut reader = Reader::new("test".into(), Desk::with(&[]));
    reader.enter("sim twin scenario.toml --on process --repeat 2");
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let has_heading = || Page::read(&target).anchors.iter().any(|found| found == heading);
            if !(target.exists() && (heading.is_empty() || has_heading())) {
                broken.push(format!("{}: {link}", page.name()));
            }
        }
    }
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn the_manual_stays_short() {
    let length = |path: PathBuf| fs::read_to_string(path).unwrap().chars().count();
    let total: usize = manual().map(length).sum();
    assert!(total <= 175_000, "the manual has {total} characters");
    assert!(length(in_project("README.md")) <= 6_000);
}
