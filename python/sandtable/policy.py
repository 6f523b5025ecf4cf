"""Placement policies that are written in Python."""

import copy
import functools
import inspect
import json
from collections.abc import Callable
from typing import Any, TypeAlias

Policy: TypeAlias = Callable[..., Any]
"""Takes `Candidates`, and returns a position in their arrays, or None for no node.

Each replica of the scheduler, in each run, has a policy of its own. A function gets
`scheduler.options` as keywords. A class is made with them, and its instance is then called. Any
other object that can be called is copied with `copy.deepcopy`.
"""


def name_of(policy: Policy) -> str:
    """Returns what results call a policy."""
    while isinstance(policy, functools.partial):
        policy = policy.func
    return str(getattr(policy, "__name__", type(policy).__name__)).strip("<>")


def for_a_replica(policy: Policy, options: str) -> Any:
    """Makes one replica's function, given `scheduler.options` as JSON."""
    keywords = json.loads(options)
    own: Any = policy(**keywords) if inspect.isclass(policy) else copy.deepcopy(policy)
    return functools.partial(own, **keywords) if keywords and not inspect.isclass(policy) else own
