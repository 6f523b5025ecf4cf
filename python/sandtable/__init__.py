"""Sandtable simulates a cluster of agent sandboxes: placement, lifecycle and capacity.

    result = sandtable.run("scenarios/burst.toml", set={"nodes.metal.count": 120})
    result.summary["time_to_ready_s"]["p99"]

Each study is the command of `sim` with the same name, and its keywords are that command's flags.
`sandtable.gym` has an environment in which an agent places the sandboxes.
"""

from sandtable._native import VERSION, Candidates
from sandtable.errors import Error, InputError, MachineError, ResultWarning
from sandtable.policy import Policy
from sandtable.results import Fit, Result, Run, Sweep
from sandtable.service import Cluster, serve
from sandtable.studies import check, compare, fit, lesson, plan, replay, run, sweep

__version__ = VERSION
__all__ = [
    "Candidates", "Cluster", "Error", "Fit", "InputError", "MachineError", "Policy", "Result",
    "ResultWarning", "Run", "Sweep", "check", "compare", "fit", "lesson", "plan", "replay", "run",
    "serve", "sweep",
]  # fmt: skip
