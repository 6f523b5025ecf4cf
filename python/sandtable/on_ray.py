"""Makes the runs of a sweep as tasks of a Ray cluster."""

import functools
import hashlib
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ray

from sandtable import _native
from sandtable.call import Call
from sandtable.console import LOOK_EVERY_S, carry_out
from sandtable.errors import InputError, MachineError
from sandtable.policy import Policy
from sandtable.results import Folder

RETRIES = 3


class RayWorkers:
    """Each run is one task, so a worker that dies loses only the run that it was making."""

    def __init__(self, at_once: int | bool, policies: Mapping[str, Policy]) -> None:
        if not ray.is_initialized():
            raise InputError("`ray=` needs a cluster: call ray.init() first")
        cpus = int(ray.cluster_resources().get("CPU", 0))
        self.count = max(cpus, 1) if at_once is True else at_once
        if self.count < 1:
            raise InputError(f"`ray=` takes True or a count of runs, and not {at_once}")
        self._policies, self._stopped = dict(policies), threading.Event()
        self._pieces: list[Any] = []
        self._task = ray.remote(num_cpus=1, max_retries=RETRIES)(make)

    def store(self, piece: bytes) -> int:
        self._pieces.append(ray.put(piece))
        return len(self._pieces) - 1

    def make(self, scenario: str, traces: Sequence[tuple[str, Sequence[int]]]) -> tuple[bool, str]:
        files = {name: [self._pieces[it] for it in numbers] for name, numbers in traces}
        task = self._task.remote(scenario, files, self._policies, build())
        while not ray.wait([task], timeout=LOOK_EVERY_S)[0]:
            if self._stopped.is_set():
                ray.cancel(task)
                raise InterruptedError
        try:
            return ray.get(task)
        except ray.exceptions.RayTaskError:
            raise
        except ray.exceptions.RayError as error:
            raise MachineError(
                f"Ray could not make a run in {RETRIES + 1} tries: {error}\n"
                "The same call with the same `out` makes only the runs that are missing."
            ) from error

    def stop(self) -> None:
        self._stopped.set()


def make(
    scenario: str, traces: Mapping[str, Sequence[Any]], policies: dict[str, Policy], wanted: str
) -> tuple[bool, str]:
    """Runs on a worker. Returns whether the run was made, and its record or else the refusal."""
    if build() != wanted:
        raise MachineError("a worker has another build of sandtable: give every node one wheel")
    folder = Folder(None)
    path, out = folder.path / "scenario.toml", folder.path / "out"
    path.write_text(scenario, encoding="utf-8")
    for name, pieces in traces.items():
        with (folder.path / name).open("wb") as copy:
            copy.writelines(ray.get(piece) for piece in pieces)
    call = Call(["sweep"], operands=[str(path)], policies=policies)
    call.add(seeds=1, shard="1/1", threads=1, out=out, json=True)
    try:
        carry_out(call, False)
    except InputError as error:
        return False, str(error)
    (ledger,) = out.rglob("*.jsonl")
    return True, ledger.read_text(encoding="utf-8")


@functools.cache
def build() -> str:
    """Tells builds apart, since two of one version may give different results."""
    return hashlib.sha256(Path(_native.__file__).read_bytes()).hexdigest()
