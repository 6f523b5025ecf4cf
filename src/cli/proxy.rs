//! `sim serve --proxy`.

use std::path::Path;
use std::time::Duration;

use clap::Args;
use sandtable_e2b::client::{Address, Transport};
use sandtable_serve::proxy::{Proxy, Recorder, Totals};

use super::listening::Listening;
use super::progress::Meter;
use super::{print, service, tell, text};
use crate::error::Error;
use crate::folder::{self, Folder};
use crate::words;

/// How often Ctrl-C is looked for. The trace is flushed at every tenth time.
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Args)]
pub struct Arguments {
    /// Pass every call on to the E2B-compatible service at this URL, and record the trace
    #[arg(long, value_name = "URL", conflicts_with_all = ["scenario", "speed", "with", "set", "seed"])]
    pub proxy: Option<String>,
    /// The URL of that service's sandboxes [default: what each create says]
    #[arg(long, value_name = "URL", requires = "proxy", conflicts_with = "scenario")]
    sandbox_url: Option<String>,
}

pub fn proxy(
    arguments: &Arguments,
    listening: &Listening,
    out: Option<&Path>,
    record_commands: bool,
) -> Result<(), Error> {
    let api = service::address("--proxy", arguments.proxy.as_deref().unwrap_or_default())?;
    let addresses = service::addresses(api, arguments.sandbox_url.as_deref())?;
    let transport = Transport::new(&addresses).map_err(service::explain)?;
    let (meter, (listener, url)) = (Meter::new(), listening.bind()?);
    let targets = || addresses.sandboxes.iter().chain([&addresses.api]);
    if Address::parse(&url).is_ok_and(|own| targets().any(|it| it.is_same_socket(&own))) {
        let error = Error::input(format!("the proxy would pass every call on to itself, at {url}"));
        return Err(error.help("choose another port with --listen"));
    }
    let out = out.map_or_else(|| folder::default_path("proxy", &[]), Path::to_owned);
    let (folder, trace) = Folder::for_recording(&out)?;
    let note =
        format!("E2B_API_KEY stays as it is: the harness's own key goes to {}", addresses.api);
    tell("note", &[note]);
    let proxy = Proxy::new(addresses, transport, Recorder::new(Box::new(trace), record_commands));
    let serving = listener.serve(proxy.router());
    print(&format!("E2B_API_URL={url}\nE2B_SANDBOX_URL={url}\nready\n"))?;
    let unwritable = |cause| folder.failed(folder::TRACE, &cause);
    for turn in (0u64..).take_while(|_| meter.check().is_ok()) {
        if turn % 10 == 0 {
            proxy.recorder().do_chores().map_err(unwritable)?;
        }
        std::thread::sleep(PAUSE);
    }
    let totals = proxy.recorder().finish().map_err(unwritable)?;
    drop(serving);
    report(totals, &out)
}

fn report(Totals { rows, creates, commands, missed }: Totals, out: &Path) -> Result<(), Error> {
    if missed > 0 {
        let why = "the proxy did not see the sandbox's create, or the call was not in JSON";
        tell(
            "warning",
            &[format!("the trace leaves out {}: {why}", words::several(missed, "command"))],
        );
    }
    let trace = out.join(folder::TRACE).display().to_string();
    let [rows, creates, commands] = [(rows, "request"), (creates, "create"), (commands, "command")]
        .map(|(n, it)| words::several(n, it));
    let mut lines = vec![format!("Recorded {rows}, with {creates} and {commands}, in {trace}")];
    let trace = shlex::try_quote(&trace).unwrap_or_default();
    lines.extend([
        String::new(),
        format!("  sim trace stats {trace}"),
        format!("  sim replay {trace} --with SCENARIO"),
        format!("  sim trace fit {trace} --out workload.toml"),
    ]);
    print(&text(&lines))
}
