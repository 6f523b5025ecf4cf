"""Measures the installed package against the command and against SimPy, in one run.

python python/benches/speed.py
"""

import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import simpy

import sandtable
from sandtable.gym import PlacementEnv
from sandtable.program import SIM

ROOT = Path(__file__).parents[2]
CHURN, BURST = ROOT / "tests/cases/speed/churn.toml", ROOT / "scenarios/burst.toml"
NODES, SANDBOXES, STEPS = 160, 400_000, 10
# The same sandboxes with one command each, so that placing them is most of the work.
SHORT = {"workloads.w.steps": 1}
ROUNDS = 7


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median(work: Callable[[], object]) -> float:
    return statistics.median(seconds(work) for _ in range(3))


def least_loaded(nodes: sandtable.Candidates) -> Any:
    return nodes.load.argmin()


def two_choices(nodes: sandtable.Candidates) -> Any:
    (first, second), held = nodes.sample(2).tolist(), nodes.sandboxes
    return second if held[second] < held[first] else first


def churn_in_simpy() -> None:
    """Has the timers and the placement of the churn case, but no CPU and no figures."""
    env, draw, held, commands = simpy.Environment(), random.Random(1), [0] * NODES, 0

    def sandbox() -> Generator[simpy.Event, None, None]:
        nonlocal commands
        first, second = draw.sample(range(NODES), 2)
        node = second if held[second] < held[first] else first
        held[node] += 1
        yield env.timeout(0.1)
        for _ in range(STEPS):
            yield env.timeout(draw.expovariate(1 / 6))
            yield env.timeout(draw.expovariate(1))
            commands += 1
        held[node] -= 1

    def arrivals() -> Generator[simpy.Event, None, None]:
        for _ in range(SANDBOXES):
            env.process(sandbox())
            yield env.timeout(draw.expovariate(5000))

    env.process(arrivals())
    env.run()
    assert (commands, sum(held)) == (SANDBOXES * STEPS, 0)


def episode(env: PlacementEnv) -> None:
    env.reset(seed=1)
    ends = [env.step(step % NODES)[2] for step in range(SANDBOXES)]
    assert ends.index(True) == SANDBOXES - 1


def against_the_command(scenario: Path) -> float:
    with tempfile.TemporaryDirectory() as out:
        words = [str(SIM), "run", str(scenario), "--out", out]
        return statistics.median(
            seconds(lambda: sandtable.run(scenario, progress=False))
            / seconds(lambda: subprocess.run(words, capture_output=True, check=True))
            for _ in range(ROUNDS)
        )


def rates(name: str, keys: dict[str, int]) -> None:
    took = median(lambda: sandtable.run(CHURN, set=keys, policy=least_loaded, progress=False))
    print(f"{name}: {SANDBOXES / took:,.0f} decisions a second, with the whole simulation")
    env = PlacementEnv(CHURN, set=keys)
    print(f"{name}: {SANDBOXES / median(lambda: episode(env)):,.0f} steps a second")


def main() -> None:
    for scenario in (CHURN, BURST):
        print(
            f"{scenario.stem}: `run` takes {against_the_command(scenario):.3f} times as long as `sim`"
        )
    rates("churn", {})
    rates("churn with one command each", SHORT)
    ours = median(lambda: sandtable.run(CHURN, policy=two_choices, progress=False))
    theirs = seconds(churn_in_simpy)
    print(
        f"churn: {ours:.1f} s with a Python policy, {theirs:.1f} s in SimPy: {theirs / ours:.1f} times"
    )


if __name__ == "__main__":
    main()
