//! Reads a hosts file: where each node really runs.

use std::path::{Path, PathBuf};

use sandtable_model::units::{Bytes, Span};
use sandtable_real::launch::Route;
use sandtable_real::{Jailer, Linux, Runtime, Setup};

use crate::error::{Error, Place};
use crate::scenario::document::{self, Entry, Origin, Value};
use crate::scenario::field::{Field, Fields};
use crate::scenario::{quantity, sources};

/// One table of a hosts file, or this machine where there is no file.
#[derive(Clone, Debug)]
pub struct Host {
    /// With where the file has it.
    pub name: Option<(String, Place)>,
    pub route: Route,
    /// The agent, if it is not to be this very program.
    pub program: Option<PathBuf>,
    pub setup: Setup,
    /// `None` takes every node that no other host lists.
    pub nodes: Option<Vec<String>>,
    pub lost_after: Span,
}

const FORMAT: u64 = 1;
const KEYS: [&str; 12] = [
    "ssh",
    "ssh_options",
    "srun",
    "runtime",
    "nodes",
    "program",
    "firecracker",
    "tmpdir",
    "lost_after",
    "image",
    "scratch",
    "jailer",
];
const SCRATCH: Bytes = Bytes(1 << 30);
const LOST_AFTER: Span = Span(30 * Span::SECOND.0);

impl Host {
    pub fn this_machine(runtime: Runtime) -> Self {
        let (route, setup) = (Route::Local, runtime.into());
        Self { name: None, route, program: None, setup, nodes: None, lost_after: LOST_AFTER }
    }
}

/// At least one, in the order of their names.
pub fn read(path: &Path) -> Result<Vec<Host>, Error> {
    let source = sources::file(path)?;
    let origin = Origin::flag(source.name.clone());
    let root = Entry::new(Value::Table(document::parse(&source)?), &origin);
    let root = Field::new(String::new(), &root);
    root.member("format").map_or(Ok(()), |format| format.check_format(FORMAT))?;
    let tables =
        root.fields(&["format", "hosts"])?.maybe("hosts", |all| all.tables(&KEYS, "lab1"))?;
    let mut hosts = Vec::new();
    for (name, fields) in tables.unwrap_or_default() {
        hosts.push(host(name, &fields, &hosts)?);
    }
    if hosts.is_empty() {
        let error = Error::input("the file names no host").at(origin.place());
        return Err(error.help("add a table such as [hosts.lab1], with `ssh` and `runtime`"));
    }
    Ok(hosts)
}

fn host(name: &str, fields: &Fields<'_>, earlier: &[Host]) -> Result<Host, Error> {
    let route = route(fields)?;
    // Over ssh a relative path starts at the home folder. Elsewhere it is one of this machine's.
    let path = |field: &Field<'_>| match (word(field)?, &route) {
        (text, _) if text.starts_with("~/") => Err(field
            .error("is taken as it stands, so `~` is no home folder")
            .help("over ssh, a relative path starts at the home folder")),
        (text, Route::Ssh { .. }) => Ok(text.into()),
        (text, _) => std::path::absolute(field.entry.origin.resolve(text))
            .map_err(|cause| field.error(format!("is no path: {cause}"))),
    };
    let program = |field: &Field<'_>| match word(field)? {
        name if !name.contains(['/', '\\']) => Ok(name.into()),
        _ => path(field),
    };
    let runtimes = [Runtime::Firecracker, Runtime::Process];
    let runtime = fields.require("runtime")?.choice("runtime", &["firecracker", "process"])?;
    let runtime = runtimes[runtime];
    let of_firecracker = fields.get("firecracker").or(fields.get("image"));
    if let Some(field) = of_firecracker.filter(|_| runtime != Runtime::Firecracker) {
        return Err(field.error("needs `runtime = \"firecracker\"`"));
    }
    let lost_after = fields.maybe("lost_after", |field| match field.parse(quantity::span)? {
        span if span < Span::SECOND => Err(field.error("must be at least 1s")),
        span => Ok(span),
    })?;
    Ok(Host {
        name: Some((name.into(), fields.field.entry.origin.place())),
        program: fields.maybe("program", program)?,
        setup: Setup {
            runtime,
            firecracker: fields.maybe("firecracker", path)?,
            tmpdir: fields.maybe("tmpdir", path)?,
            linux: linux(fields, &path)?,
        },
        nodes: nodes(fields, earlier)?,
        lost_after: lost_after.unwrap_or(LOST_AFTER),
        route,
    })
}

fn linux(
    fields: &Fields<'_>,
    path: &dyn Fn(&Field<'_>) -> Result<PathBuf, Error>,
) -> Result<Option<Linux>, Error> {
    let Some(image) = fields.maybe("image", path)? else {
        let stray = fields.get("scratch").or(fields.get("jailer"));
        return stray.map_or(Ok(None), |field| Err(field.error("needs `image`")));
    };
    let scratch = fields.maybe("scratch", |field| match field.parse(quantity::bytes)? {
        size if (16 << 20..=1 << 40).contains(&size.0) => Ok(Bytes(size.0.next_multiple_of(4096))),
        _ => Err(field.error("must be from 16MiB to 1TiB")),
    })?;
    let jailer = fields.maybe("jailer", |field| {
        let fields = field.fields(&["uid", "gid", "program"])?;
        // As root it would keep all that the jailer is there to take away.
        let id = |key| match fields.get("uid").or(fields.get("gid")) {
            Some(_) => Ok(Some(fields.require(key)?.whole(1..=u64::from(u32::MAX - 1))? as u32)),
            None => Ok::<_, Error>(None),
        };
        Ok(Jailer { uid: id("uid")?, gid: id("gid")?, program: fields.maybe("program", path)? })
    })?;
    Ok(Some(Linux { image, scratch: scratch.unwrap_or(SCRATCH), jailer }))
}

fn route(fields: &Fields<'_>) -> Result<Route, Error> {
    let options = |key| match fields.get(key) {
        None => Ok(Vec::new()),
        Some(field) if !matches!(field.entry.value, Value::List(_)) => Err(field
            .error("must be a list, with one word of the command line in each item")
            .help("for example: [\"-p\", \"VALUE\"], or [] for none")),
        Some(field) => field.list().iter().map(word).collect(),
    };
    match (fields.get("ssh"), fields.get("ssh_options"), fields.get("srun")) {
        (Some(_), _, Some(srun)) => Err(srun.error("cannot stand beside `ssh`")),
        (Some(ssh), ..) => {
            Ok(Route::Ssh { destination: word(&ssh)?, options: options("ssh_options")? })
        }
        (None, Some(field), _) => Err(field.error("needs `ssh`")),
        (None, None, Some(_)) => Ok(Route::Srun { options: options("srun")? }),
        (None, None, None) => Ok(Route::Local),
    }
}

fn nodes(fields: &Fields<'_>, earlier: &[Host]) -> Result<Option<Vec<String>>, Error> {
    let holder = |holds: &dyn Fn(&Option<Vec<String>>) -> bool| {
        earlier.iter().find(|host| holds(&host.nodes))?.name.as_ref().map(|(name, _)| name)
    };
    let Some(list) = fields.get("nodes") else {
        return match holder(&Option::is_none) {
            Some(other) => Err(fields.field.error(format!(
                "needs `nodes`, since `{other}` already takes all that no host lists"
            ))),
            None => Ok(None),
        };
    };
    let node = |field: &Field<'_>| {
        let node = word(field)?;
        match holder(&|nodes| nodes.as_ref().is_some_and(|nodes| nodes.contains(&node))) {
            Some(other) => Err(field.error(format!("lists `{node}`, and so does `{other}`"))),
            None => Ok(node),
        }
    };
    list.list().iter().map(node).collect::<Result<_, _>>().map(Some)
}

/// Text that a command line or a path can hold.
fn word(field: &Field<'_>) -> Result<String, Error> {
    match field.text()? {
        "" => Err(field.error("is empty")),
        text if text.contains('\0') => Err(field.error("cannot hold a zero byte")),
        text => Ok(text.into()),
    }
}
