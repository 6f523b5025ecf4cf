"""Runs `sim serve` for the length of a `with` block."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from subprocess import PIPE
from typing import TYPE_CHECKING, TypedDict

from sandtable.call import Call, Changes, FilePath, Scenario
from sandtable.console import Answer
from sandtable.errors import Error, InputError, of_status
from sandtable.program import SIM
from sandtable.results import Folder, Run

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The server's harness passes its variables on, and then writes more than a pipe holds. It ends when
# that is read or nobody is left to read it, so the server stops in order even if we are killed.
HARNESS = """
import contextlib, json, os
names = "E2B_API_URL", "E2B_SANDBOX_URL", "E2B_API_KEY"
print(json.dumps({name: os.environ[name] for name in names}), flush=True)
with contextlib.suppress(OSError):
    for _ in range(1024):
        os.write(1, bytes(4096))
"""


class Settings(TypedDict):
    api_url: str
    sandbox_url: str
    api_key: str


@dataclass
class Cluster:
    """A cluster that answers E2B's API on loopback."""

    env: dict[str, str] = field(repr=False)
    """The three variables that point E2B's SDKs at it, as for a harness in another process."""
    result: Run | None = None
    """Once the block has ended, the figures of the run. It stays None if nothing was asked for."""

    @property
    def url(self) -> str:
        """The address of the API, and of a page that shows the cluster."""
        return self.env["E2B_API_URL"]

    @property
    def settings(self) -> Settings:
        """The keywords for E2B's SDK: `Sandbox.create(**cluster.settings)`."""
        key = self.env["E2B_API_KEY"]
        return {"api_url": self.url, "sandbox_url": self.env["E2B_SANDBOX_URL"], "api_key": key}


@contextmanager
def serve(
    scenario: Scenario,
    *,
    on: FilePath | None = None,
    speed: float | None = None,
    image: str | None = None,
    out: FilePath | None = None,
    flags: Iterable[str] = (),
    **changes: "Unpack[Changes]",
) -> Iterator[Cluster]:
    """Serves a scenario on a free port, and stops when the block ends.

    The sandboxes are simulated, at `speed` times the wall clock, unless `on` is "container",
    "firecracker" or a hosts file. `flags` are any other flags of `sim serve`.
    """
    call, folder = Call(["serve"], list(flags)), Folder(out)
    call.change(changes)
    path = call.read(scenario)
    if call.policies:
        raise InputError(
            "a server is a process of its own, so it takes a score and no Python policy"
        )
    call.add(on=on, speed=speed, image=image, out=folder.path, listen="127.0.0.1:0")
    call.command.append(os.path.abspath(path) if path != "-" else path)
    call.operands = [sys.executable, "-Ic", HARNESS]
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        with subprocess.Popen(
            [SIM, *call.words()], stdin=PIPE, stdout=PIPE, stderr=log, start_new_session=True
        ) as server:
            assert server.stdin is not None
            assert server.stdout is not None
            with server.stdin:
                server.stdin.write(call.input.encode())
            cluster = Cluster(json.loads(server.stdout.readline() or "{}"))
            try:
                if cluster.env:
                    yield cluster
            finally:
                server.stdout.read()
        log.seek(0)
        said = log.read()
    if server.returncode == 1:
        raise Error("the server stopped before the block ended, as it does after a `duration`")
    if server.returncode != 0:
        raise of_status(server.returncode, said.partition("error: ")[2].rstrip() or said)
    if (summary := folder.path / "summary.json").is_file():
        text = said.rpartition("\nready\n")[2]
        cluster.result = Run(Answer(json.loads(summary.read_bytes()), text, None), folder, {})
