"""The commands of `sim` as functions."""

import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from sandtable.call import Call, Changes, FilePath, Scenario, listed, text, toml
from sandtable.console import Answer, Progress, Workers, carry_out
from sandtable.results import Fit, Folder, Lesson, Result, Run, Sweep

if TYPE_CHECKING:
    from typing_extensions import Unpack

Record: TypeAlias = Literal["sandboxes", "trace", "perfetto"]

Trace: TypeAlias = Any
"""The path of a trace, or a table of pandas, polars, DuckDB or Arrow."""


class Common(Changes, total=False):
    """The keywords that every study of a scenario takes."""

    out: FilePath
    """Where its files go. By default that is a temporary folder."""
    progress: Progress


class Reading(TypedDict, total=False):
    """The keywords that say how to read a trace."""

    format: str
    columns: Mapping[str, str]
    """The trace's name for each of our columns, as in `{"arrival": "created_at"}`."""
    dates: Literal["day-first", "month-first"]
    skip_bad_rows: bool
    open_ends: bool
    where: str | Iterable[str]
    """Conditions such as "project=a", which every row that is read must meet."""
    window: str
    """The time in which the sandboxes that are kept arrive, such as "2h..3h"."""
    join: Trace
    """A table of tool calls, whose rollouts are the rows of the trace."""
    join_columns: Mapping[str, str]
    command_time: str | timedelta
    think: str | timedelta
    arrival_gap: str | timedelta
    cpu_share: str | float


class Replaying(Common, Reading, total=False):
    """The keywords of `replay`."""


class Studying(Replaying, total=False):
    """The keywords of `plan` and `sweep`."""

    trace: Trace
    """A trace to replay in place of the scenario's workloads."""
    copies: int
    speed: float


def run(
    scenario: Scenario,
    *,
    record: Record | Iterable[Record] = (),
    verify: bool = False,
    **keywords: "Unpack[Common]",
) -> Run:
    """Simulates a scenario, which is a file or a dict of the same keys.

    `record` names the files to write for each sandbox, and `verify` checks the model's invariants.
    """
    call = _begin("run", keywords)
    call.operands.append(call.read(scenario))
    call.add(record=record, verify=verify)
    return _run(call, keywords)


def replay(
    trace: Trace | Run,
    scenario: Scenario | None = None,
    *,
    speed: float | None = None,
    copies: int | None = None,
    record: Record | Iterable[Record] = (),
    verify: bool = False,
    **keywords: "Unpack[Replaying]",
) -> Run:
    """Simulates a trace on the cluster of `scenario`, or else on one that is never short.

    An earlier run that has recorded its trace is replayed on its own cluster. Sandboxes arrive
    `speed` times as fast, and each is asked for `copies` times.
    """
    call, scratch = Call(["replay"]), Folder(None)
    call.add(with_=None if scenario is None else call.read(scenario))
    call.change(keywords, Replaying.__annotations__)
    call.operands.append(_path_of(call, trace, scratch.path / "frame.arrow"))
    _add_reading(call, keywords, scratch)
    call.add(speed=speed, copies=copies, record=record, verify=verify)
    return _run(call, keywords)


def sweep(
    scenario: Scenario,
    vary: Mapping[str, Any] | None = None,
    *,
    seeds: int | None = None,
    show: str | Iterable[str] = (),
    threads: int | None = None,
    ray: bool | int = False,
    **keywords: "Unpack[Studying]",
) -> Sweep:
    """Runs every combination of the values in `vary`, each with five seeds or with `seeds`.

    A key's values are a list, or text such as "100..160:20". The report draws the figures in `show`.
    With `ray`, the runs are tasks of the Ray cluster that this process has joined: that many at a
    time, or with True one for each of its CPUs.
    """
    call, _scratch = _begin_study("sweep", keywords)
    call.operands.append(call.read(scenario))
    for key, values in (vary or {}).items():
        items = [_item(call.value(key, it), it) for it in listed(values)]
        call.add(vary=f"{key}={values if isinstance(values, str) else ','.join(items)}")
    call.add(seeds=seeds, show=show, threads=_threads(call, threads))
    if ray is False:
        return Sweep(*_finish(call, keywords))
    from sandtable.on_ray import RayWorkers

    return Sweep(*_finish(call, keywords, RayWorkers(ray, call.policies)))


def plan(
    scenario: Scenario,
    *,
    least: str | None = None,
    most: str | None = None,
    cheapest: bool | str | Iterable[str] = False,
    step: float | str | None = None,
    range: tuple[Any, Any] | str | None = None,
    share_of_runs: float | str | None = None,
    seeds: int | None = None,
    sensitivity: bool = True,
    threads: int | None = None,
    **keywords: "Unpack[Studying]",
) -> Result:
    """Finds the `least` or the `most` of a key, or the `cheapest` mix, that meets the goals.

    The value is `summary["answer"]`. If none will do, that is None, and `failure` says so.
    """
    call, _scratch = _begin_study("plan", keywords)
    call.operands.append(call.read(scenario))
    if range is not None and not isinstance(range, str):
        range = "..".join(map(text, range))
    call.add(least=least, most=most, cheapest=cheapest, step=step, range=range, seeds=seeds)
    call.add(share_of_runs=share_of_runs, no_sensitivity=not sensitivity)
    call.add(threads=_threads(call, threads))
    return Result(*_finish(call, keywords))


def check(
    scenario: Scenario,
    *,
    baseline: FilePath | None = None,
    against: Mapping[str, Any] | None = None,
    save: FilePath | None = None,
    junit: FilePath | None = None,
    share_of_runs: float | str | None = None,
    seeds: int | None = None,
    threads: int | None = None,
    **keywords: "Unpack[Common]",
) -> Result:
    """Holds a scenario to its goals, and to a `baseline` or to itself with the keys in `against`.

    A check that fails raises nothing, so a test says `assert result.passed, result.failure`.
    """
    call = _begin("check", keywords)
    call.operands.append(call.read(scenario))
    call.assign("against", against)
    call.add(baseline=baseline, save=save, junit=junit, share_of_runs=share_of_runs, seeds=seeds)
    call.add(threads=_threads(call, threads))
    return Result(*_finish(call, keywords))


def compare(a: Run | FilePath, b: Run | FilePath, *, out: FilePath | None = None) -> Result:
    """Shows two runs side by side. Each is a result, or the folder of one."""
    call = Call(["compare"])
    call.operands = [_folder_of(call, it) for it in (a, b)]
    return Result(*_finish(call, {"out": out}))


def fit(
    trace: Trace | Run,
    *,
    out: FilePath | None = None,
    whole: bool = False,
    **reading: "Unpack[Reading]",
) -> Fit:
    """Fits workloads to a trace, and writes them to the scenario file `out`.

    With `whole`, sandboxes are drawn whole from a copy of the trace.
    """
    call, scratch = Call(["trace", "fit"]), Folder(None)
    call.refuse_others(reading, Reading.__annotations__)
    trace = trace.folder / "trace.csv" if isinstance(trace, Run) else trace
    call.operands.append(_path_of(call, trace, scratch.path / "frame.arrow"))
    _add_reading(call, reading, scratch)
    folder = Folder(None if out is None else Path(out).parent)
    path = folder.path / ("fitted.toml" if out is None else Path(out).name)
    call.add(out=path, whole=whole, json=True)
    return Fit(carry_out(call, None), folder, path)


def lesson(name: str) -> Lesson:
    """Returns the scenario of one of the manual's lessons, such as "knee"."""
    folder = Folder(None)
    call = Call(["init"], operands=[os.fspath(folder.path)])
    call.add(lesson=name)
    carry_out(call, False)
    return Lesson(folder, folder.path / f"{name}.toml")


def _begin(command: str, keywords: Mapping[str, Any]) -> Call:
    call = Call([command])
    call.change(keywords, Common.__annotations__)
    return call


def _begin_study(command: str, keywords: Mapping[str, Any]) -> tuple[Call, Folder]:
    """Also returns the folder that holds any data frames, which must outlive the command."""
    call, scratch = Call([command]), Folder(None)
    call.change(keywords, Studying.__annotations__)
    if keywords.get("trace") is not None:
        call.add(trace=_path_of(call, keywords["trace"], scratch.path / "frame.arrow"))
    _add_reading(call, keywords, scratch)
    call.add(copies=keywords.get("copies"), speed=keywords.get("speed"))
    return call, scratch


def _finish(
    call: Call, keywords: Mapping[str, Any], workers: Workers | None = None
) -> tuple[Answer, Folder]:
    folder = Folder(keywords.get("out"))
    call.add(out=folder.path, json=True)
    return carry_out(call, keywords.get("progress"), workers), folder


def _run(call: Call, keywords: Mapping[str, Any]) -> Run:
    return Run(*_finish(call, keywords), call.policies)


def _add_reading(call: Call, keywords: Mapping[str, Any], scratch: Folder) -> None:
    for name in Reading.__annotations__:
        value = keywords.get(name)
        if name.endswith("columns"):
            call.assign(name, value)
        elif name == "join" and value is not None:
            call.add(join=_path_of(call, value, scratch.path / "calls.arrow"))
        else:
            call.add(**{name: value})


def _path_of(call: Call, trace: Trace | Run, spare: Path) -> str:
    """Returns the path of a trace. A data frame is first written to the `spare` one."""
    if isinstance(trace, (Run, str, os.PathLike)):
        return _folder_of(call, trace)
    from sandtable import tables

    tables.write(trace, spare)
    return os.fspath(spare)


def _folder_of(call: Call, source: Run | FilePath) -> str:
    """Returns a path, and lets the command know the policies that a run there names."""
    if not isinstance(source, Run):
        return os.fspath(source)
    call.policies = source.policies | call.policies
    return os.fspath(source.folder)


def _item(written: str, value: Any) -> str:
    """Keeps text in a list whole."""
    return toml(value) if isinstance(value, str) and {*value} & {*",'\"[]{}"} else written


def _threads(call: Call, threads: int | None) -> int | None:
    """Runs that all wait for Python's one lock are slower side by side."""
    return 1 if threads is None and call.policies else threads
