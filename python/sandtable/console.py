"""Carries out a command, with Python's logging, warnings, progress bar and Ctrl-C."""

import inspect
import json
import logging
import os
import sys
import traceback
import uuid
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Protocol, TypeAlias

from sandtable import _native
from sandtable.call import Call
from sandtable.errors import ResultWarning

Progress: TypeAlias = bool | Callable[[float, str], object] | None
"""Whether to show a bar, or a function for the share that is done and for what is going on.

With None, the bar shows in a terminal and in a notebook.
"""

LOOK_EVERY_S = 0.1

log = logging.getLogger("sandtable")


class Answer(NamedTuple):
    summary: dict[str, Any]
    text: str
    failure: str | None


class Workers(Protocol):
    """Other machines that make a sweep's runs, `count` at a time."""

    count: int

    def store(self, piece: bytes) -> int:
        """Keeps a piece of a trace where every worker can get it, and returns its number."""

    def make(self, scenario: str, traces: Sequence[tuple[str, Sequence[int]]]) -> tuple[bool, str]:
        """Returns whether the run was made, and its record or else the refusal."""

    def stop(self) -> None:
        """Gives up the runs that are under way."""


def carry_out(call: Call, progress: Progress, workers: Workers | None = None) -> Answer:
    # Nothing shows whether a Python function is still the one that an unfinished sweep ran.
    build = str(uuid.uuid4() if call.policies else os.stat(_native.__file__).st_mtime_ns)
    remote = None if workers is None else (workers, workers.count)
    command = _native.Command(call.words(), call.input, call.makers(), build, remote)
    with ExitStack() as stack:
        stack.callback(command.interrupt)
        if workers is not None:
            stack.callback(workers.stop)
        show = None
        while (answer := command.wait(LOOK_EVERY_S)) is None:
            tell(command.take_lines())
            show = show or display(progress, stack)
            show(*command.progress())
    tell(command.take_lines())
    summary, text, failure = answer
    return Answer(json.loads(summary or "{}"), text, failure)


def tell(lines: Iterable[tuple[str, str]]) -> None:
    for kind, line in lines:
        if kind == "warning":
            # It is the line that called into the package that gets the warning.
            stack = traceback.walk_stack(inspect.currentframe())
            ours = [frame.f_globals.get("__package__") == __package__ for frame, _ in stack]
            warnings.warn(line, ResultWarning, stacklevel=1 + [*ours, False].index(False))
        elif kind == "note":
            log.warning("note: %s", line)
        else:
            log.info("%s", line)


def display(progress: Progress, stack: ExitStack) -> Callable[[float, str], object]:
    if callable(progress):
        return progress
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules if progress is None else progress):
        return lambda share, doing: None
    from tqdm import tqdm

    layout = "{bar:30} {percentage:3.0f}%  {desc}"
    bar = stack.enter_context(tqdm(total=1.0, leave=False, bar_format=layout))

    def show(share: float, doing: str) -> None:
        bar.n = min(share, 1.0)
        bar.set_description_str(doing)

    return show
