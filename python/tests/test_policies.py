"""Policies in Python."""

import functools
import math
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import policies
import sandtable
from sandtable import Candidates


@pytest.mark.parametrize(
    ("name", "policy"), [("together", policies.together), ("by-use", policies.by_use)]
)
@pytest.mark.parametrize("keys", [{}, {"scheduler.probe_interval": "3s", "scheduler.replicas": 2}])
def test_an_example_gives_the_same_run_as_its_score(
    name: str, policy: sandtable.Policy, keys: dict[str, Any]
) -> None:
    scenario = policies.SCENARIOS / f"{name}.toml"
    ours, score, other = (
        sandtable.run(scenario, set=keys, policy=it) for it in (policy, None, "least-loaded")
    )
    assert ours.summary == score.summary
    assert ours["digest"] != other["digest"]


def test_draws_follow_the_seed_and_give_the_built_in_policys_run(rounds: dict[str, Any]) -> None:
    def two_choices(nodes: Candidates) -> Any:
        drawn = nodes.sample(2)
        return drawn[nodes.load[drawn].argmin()]

    def digest(policy: sandtable.Policy | str, seed: int) -> Any:
        return sandtable.run(rounds, set={"nodes.n.count": 9}, policy=policy, seed=seed)["digest"]

    assert digest(two_choices, 3) == digest("power-of-k", 3)
    for draw in (lambda it: it.rng.integers(len(it)), lambda it: int(it.random() * len(it))):
        assert digest(draw, 1) == digest(draw, 1) != digest(draw, 2)


def test_a_policy_sees_the_request_and_what_the_nodes_really_use() -> None:
    scenario = {
        "nodes": {"a": {"cores": 4, "memory": "8GB"}, "b": {"cores": 8}},
        "projects": {"p": {}},
        "layers": {"task": {"size": "1GB"}},
        "workloads": {
            "w": {
                "count": 3,
                "arrivals": {"every": "10s"},
                "group": 2,
                "project": "p",
                "image": "task",
            }
            | {"memory": "2GB", "resident": "1GB", "loading": "eager", "exec": {"cpu": "1h"}}
        },
    }
    seen = []

    def first(nodes: Candidates) -> int:
        request = nodes.workload, nodes.project, nodes.group, nodes.image, nodes.cpu, nodes.memory
        names = "index node_group cores members resident memory_use busy_cores cached load free_cpu"
        seen.append((request, {it: getattr(nodes, it).tolist() for it in names.split()}))
        return 0

    sandtable.run(scenario, policy=first)
    assert [request for request, _ in seen] == [
        ("w", "p", group, (("task", 0),), 1, 2e9) for group in (0, 0, 1)
    ]
    assert seen[1][1] == {
        "index": [0, 1],
        "node_group": ["a", "b"],
        "cores": [4, 8],
        "members": [1, 0],
        "resident": [1e9, 0],
        "memory_use": [1 / 8, 0],
        "busy_cores": [pytest.approx(1 - math.exp(-1)), 0],
        "cached": [1, 0],
        "load": [1 / 4, 0],
        "free_cpu": [3, 8],
    }
    assert seen[2][1]["members"] == [0, 0]


class Rotate:
    def __init__(self, stride: int = 1) -> None:
        self.stride, self.turn = stride, 0

    def __call__(self, nodes: Candidates) -> int:
        self.turn += self.stride
        return (self.turn - self.stride) % len(nodes)


@pytest.mark.parametrize("policy", [Rotate, Rotate()])
def test_each_run_and_replica_has_a_policy_of_its_own(
    rounds: dict[str, Any], policy: sandtable.Policy
) -> None:
    keys = {"nodes.n.count": 5, "nodes.n.cores": 9, "scheduler.replicas": 2}
    swept = sandtable.sweep(
        rounds, {"scheduler.policy": [policy, "round-robin"]}, set=keys, seeds=3, threads=2
    )
    assert swept.points["scheduler.policy"].to_pylist() == ["Rotate", "round-robin"]
    assert len(set(swept.runs["digest"].to_pylist())) == 1


def test_options_reach_a_policy_in_a_sweep_and_a_check(rounds: dict[str, Any]) -> None:
    rounds["scheduler"], rounds["nodes"]["n"]["cores"] = {"policy": Rotate}, 12
    swept = sandtable.sweep(rounds, {"scheduler.options.stride": [1, 2]}, seeds=1)
    assert swept.points["nodes.peak_sandboxes"].to_pylist() == [6, 12]

    def only(nodes: Candidates, node: int) -> int | None:
        return 0 if nodes.index[0] == node and nodes.sandboxes[0] < 6 else None

    against = {"scheduler.policy": "least-loaded"}
    assert sandtable.check(rounds, against=against, seeds=2).passed
    assert not sandtable.check(
        rounds, policy=functools.partial(only, node=0), against=against, seeds=2
    ).passed


def test_two_policies_of_one_name_stay_apart(rounds: dict[str, Any]) -> None:
    swept = sandtable.sweep(rounds, {"scheduler.policy": [lambda it: 0, lambda it: -1]}, seeds=1)
    assert swept.points["scheduler.policy"].to_pylist() == ["lambda", "lambda-2"]
    assert len(set(swept.runs["digest"].to_pylist())) == 2


def test_a_run_with_a_policy_can_be_compared_and_replayed(rounds: dict[str, Any]) -> None:
    first = sandtable.run(rounds, policy=Rotate, record="trace")
    assert sandtable.replay(first).summary == first.summary
    assert sandtable.compare(first, sandtable.run(rounds)).summary["figures"]
    assert len(first.sandboxes) == 12


def test_rows_of_a_run_that_does_not_repeat_are_refused(rounds: dict[str, Any]) -> None:
    calls = iter(range(99))
    result = sandtable.run(rounds, policy=lambda nodes: -(next(calls) == 0))
    with pytest.raises(sandtable.Error, match="did not repeat"):
        _ = result.sandboxes


@pytest.mark.parametrize("study", [sandtable.run, sandtable.sweep, sandtable.check])
def test_an_exception_stops_the_study_with_its_traceback(
    rounds: dict[str, Any], study: Callable[..., Any]
) -> None:
    def broken(nodes: Candidates) -> int:
        return 1 // int(3 - nodes.sandboxes.sum())

    with pytest.raises(ZeroDivisionError) as raised:
        study(rounds, policy=broken, out="o")
    assert traceback.extract_tb(raised.tb)[-1].name == "broken"
    assert not list(Path().glob("o/*.json"))


@pytest.mark.parametrize(
    ("answer", "error"), [(2, IndexError), (-3, IndexError), (0.0, TypeError), ("n-0", TypeError)]
)
def test_an_answer_that_is_no_candidate_is_refused(
    rounds: dict[str, Any], answer: object, error: type[Exception]
) -> None:
    with pytest.raises(error, match="a policy returns a position"):
        sandtable.run(rounds, policy=lambda nodes: answer)


def test_candidates_cannot_be_read_after_their_placement(rounds: dict[str, Any]) -> None:
    kept = []
    sandtable.run(rounds, policy=lambda nodes: kept.append((nodes, nodes.sandboxes)) or 0)
    assert kept[1][1].tolist() == [1, 0]
    with pytest.raises(RuntimeError, match="placement is over"):
        _ = kept[0][0].load
