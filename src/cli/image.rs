//! `sim image`.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use sandtable_real::ImageError;

use super::print;
use super::progress::Meter;
use crate::error::{Error, ErrorKind, printable};

#[derive(Args)]
pub struct Image {
    /// A root folder, or the archive that `docker export` writes
    root: PathBuf,
    /// What `docker inspect` prints for the image, whose ENV and WORKDIR commands then get
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The guest's kernel: an ELF vmlinux, or a bzImage such as /boot/vmlinuz-VERSION
    #[arg(long, value_name = "FILE")]
    kernel: PathBuf,
    /// That kernel's modules, as in /lib/modules/VERSION, unless all that is needed is built in
    #[arg(long, value_name = "DIR")]
    modules: Option<PathBuf>,
    /// The folder to make
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Print the result as JSON, and nothing else
    #[arg(long)]
    json: bool,
}

/// Makes the image in a staging folder, so that `--out` appears whole or not at all.
pub fn make(image: &Image) -> Result<(), Error> {
    let Image { config, out, json, .. } = image;
    if out.symlink_metadata().is_ok() {
        let error = Error::input(format!("{} exists", out.display()));
        return Err(error.help("remove it, or choose another folder with --out"));
    }
    let mut name = out.file_name().unwrap_or_default().to_owned();
    name.push(format!(".sandtable-partial-{}", std::process::id()));
    let (staged, meter) = (out.with_file_name(name), Meter::new());
    fs::create_dir_all(&staged).map_err(|cause| Error::unwritable(out, &cause))?;
    let made = fill(image, &staged);
    let made = meter.check().and(made).and_then(|modules| {
        fs::rename(&staged, out).map(|()| modules).map_err(|cause| Error::unwritable(out, &cause))
    });
    let modules = made.inspect_err(|_| _ = fs::remove_dir_all(&staged))?;
    if *json {
        return print(&format!("{:#}\n", serde_json::json!({ "format": 1, "modules": modules })));
    }
    let modules = if modules.is_empty() { "none".into() } else { modules.join(", ") };
    let path = printable(&serde_json::json!(out.to_string_lossy()).to_string(), 500);
    let environment = match config {
        Some(_) => "Commands get its ENV and WORKDIR.",
        None => {
            "Commands start in / with only PATH and HOME; --config gives them a container's ENV and WORKDIR."
        }
    };
    print(&format!(
        "The image is made. Kernel modules in it: {modules}.\n{environment}\n\
         Put this in hosts.toml, and try it with `sim doctor --on hosts.toml`:\n\n\
         [hosts.here]\nruntime = \"firecracker\"\nimage = {path}\n"
    ))
}

fn fill(image: &Image, staged: &Path) -> Result<Vec<String>, Error> {
    let Image { root, config, kernel, modules, out, .. } = image;
    if let (Ok(root), Ok(staged)) = (root.canonicalize(), staged.canonicalize())
        && staged.starts_with(root)
    {
        return Err(Error::input("the image would lie within its own root folder")
            .help("choose a folder outside it with --out"));
    }
    sandtable_real::image::make(root, config.as_deref(), kernel, modules.as_deref(), staged)
        .map_err(|fault| match fault {
            ImageError::Input(message) => Error::input(message),
            ImageError::Write(cause) => Error::unwritable(out, &cause),
            ImageError::Lacks(_) => Error::new(ErrorKind::Environment, fault.to_string()),
        })
}
