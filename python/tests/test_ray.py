"""Sweeps on a Ray cluster of two workers, which listens on loopback."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import sandtable

Scenario = dict[str, Any]


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # The workers keep this folder, and so find no file by the tests' relative paths.
        patch.chdir(tmp_path_factory.mktemp("workers"))
        import ray

        with pytest.raises(sandtable.InputError, match=r"ray\.init"):
            sandtable.sweep({}, ray=True)
        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=80 << 20)
        yield
        ray.shutdown()


def test_the_files_are_those_of_one_machine(rounds: Scenario) -> None:
    Path("t.csv").write_text("arrival_s,duration_s\n0,5\n1,7\n1,2\n")
    Path("more.toml").write_text("workloads.t = { trace = 't.csv', think.exp = '1s' }")
    rounds["workloads"]["w"]["lifetime"] = {"exp": "10s"}
    for out, ray in [("here", False), ("there", True)]:
        vary = {"nodes.n.count": [1, 2]}
        sandtable.sweep(rounds, vary, seeds=3, seed=5, with_="more.toml", out=out, ray=ray)
    here, there = (
        {it.name: it.read_bytes() for it in Path(at).iterdir()} for at in ("here", "there")
    )
    assert here == there
    assert len({row.split(",", 2)[2] for row in here["runs.csv"].decode().splitlines()}) == 1 + 6


def test_a_worker_that_dies_loses_only_the_run_that_it_was_making(rounds: Scenario) -> None:
    log = Path("begun").absolute()

    class Doomed:
        """Ends its process in the third run that begins."""

        def __init__(self) -> None:
            with log.open("a") as lines:
                print(os.getpid(), file=lines)
            if len(log.read_text().split()) == 3:
                os._exit(1)

        def __call__(self, nodes: sandtable.Candidates) -> int:
            return 0

    runs = sandtable.sweep(rounds, seeds=4, policy=Doomed, ray=1).runs
    assert runs["makespan_s"].to_pylist() == [20.0] * 4
    processes = log.read_text().split()
    assert len(processes) == 4 + 1
    assert str(os.getpid()) not in processes


def test_a_refused_run_names_its_point_and_the_others_are_kept(rounds: Scenario) -> None:
    def sweep(ray: bool) -> str:
        vary = {"workloads.w.lifetime": ["1s", "30000d"]}
        with pytest.raises(sandtable.InputError, match="lifetime.*30000d") as refusal:
            sandtable.sweep(rounds, vary, seeds=2, ray=ray, out=f"out-{ray}")
        return str(refusal.value)

    assert sweep(True) == sweep(False)
    assert sum(len(it.read_text().splitlines()) for it in Path("out-True").rglob("*.jsonl")) == 2
