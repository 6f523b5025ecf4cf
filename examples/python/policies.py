"""The two policies of `examples/policies` in Python, each beside the built-in ones.

python examples/python/policies.py
"""

from pathlib import Path

import sandtable

SCENARIOS = Path(__file__).parents[1] / "policies"


def together(nodes: sandtable.Candidates) -> int:
    """Keeps a group together, and starts each new group on the emptiest node."""
    return int((nodes.members - nodes.load).argmax())


def by_use(nodes: sandtable.Candidates, weight: float = 0.5) -> int:
    """Places by actual use."""
    return int((-nodes.cpu_use - weight * nodes.load).argmax())


if __name__ == "__main__":
    for name, policy, figures in (
        ("together", together, ["time_to_ready_s.mean", "storage.fetched_bytes"]),
        ("by-use", by_use, ["exec_slowdown.mean", "exec_slowdown.p99"]),
    ):
        rivals = {"scheduler.policy": [policy, "least-loaded", "power-of-k"]}
        print(sandtable.sweep(SCENARIOS / f"{name}.toml", rivals, show=figures))
