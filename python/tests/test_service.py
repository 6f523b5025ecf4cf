"""The live service, through E2B's SDK."""

import multiprocessing
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest
from e2b import Sandbox, ServiceBusyException

import rollouts
import sandtable
from sandtable.program import SIM

ROOM_FOR_ONE = {
    "nodes": {"n": {"cores": 1}},
    "scheduler": {"when_full": "reject"},
    "workloads": {"base": {}},
}


def is_up(url: str) -> bool:
    try:
        return urllib.request.urlopen(f"{url}/health").status < 300
    except OSError:
        return False


def test_a_harness_meets_a_full_cluster_and_gets_the_figures() -> None:
    with sandtable.serve(ROOM_FOR_ONE, speed=100) as cluster:
        box = Sandbox.create(timeout=3600, **cluster.settings)
        box.commands.run("sleep 5")
        with pytest.raises(ServiceBusyException):
            Sandbox.create(**cluster.settings)
        box.kill()
    assert not is_up(cluster.url)
    assert (cluster.result["sandboxes.completed"], cluster.result["exec_s.max"]) == (1, 5)
    assert cluster.result["sandboxes.rejected"] >= 1
    assert cluster.result.sandboxes["outcome"].to_pylist().count("completed") == 1
    assert list(Path().iterdir()) == []


def test_a_server_that_cannot_start_says_why() -> None:
    with (
        pytest.raises(sandtable.InputError, match="`coers`"),
        sandtable.serve(ROOM_FOR_ONE, set={"nodes.n.coers": 1}),
    ):
        pass
    with (
        pytest.raises(sandtable.InputError, match="no Python policy"),
        sandtable.serve(ROOM_FOR_ONE, policy=len),
    ):
        pass


def test_the_server_stops_after_an_exception_and_after_a_kill() -> None:
    with pytest.raises(KeyError), sandtable.serve(ROOM_FOR_ONE) as cluster:
        raise KeyError
    assert not is_up(cluster.url)
    script = (
        f"with sandtable.serve({ROOM_FOR_ONE}, out='o') as it: print(it.url, flush=True); input()"
    )
    words = [sys.executable, "-c", f"import sandtable\n{script}"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        url = owner.stdout.readline().strip()
        assert is_up(url)
        owner.kill()
    while is_up(url):
        time.sleep(0.02)


def test_a_forked_worker_does_not_keep_the_server_up() -> None:
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True)
    with sandtable.serve(ROOM_FOR_ONE) as cluster:
        worker.start()
    assert not is_up(cluster.url)
    worker.kill()


def test_the_fixture_serves_the_marked_scenario_or_the_configured_one(
    pytester: pytest.Pytester,
) -> None:
    pytester.makefile(".toml", own="nodes.n.cores = 1\nworkloads.configured = {}")
    pytester.makepyfile("""
        import os
        import pytest
        from e2b import Sandbox

        def template(cluster):
            assert os.environ["E2B_API_URL"] == cluster.url
            return Sandbox.create().get_info().template_id

        def test_configured(sandtable_cluster, pytestconfig):
            named = pytestconfig.getini("sandtable_scenario")
            assert template(sandtable_cluster) == ("configured" if named else "base")

        @pytest.mark.sandtable({"nodes": {"n": {"cores": 1}}}, set={"workloads.marked": {}})
        def test_marked(sandtable_cluster):
            assert template(sandtable_cluster) == "marked"
    """)
    pytester.runpytest("--strict-markers").assert_outcomes(passed=2)
    pytester.makeini("[pytest]\nsandtable_scenario = own.toml")
    pytester.runpytest().assert_outcomes(passed=2)
    assert "E2B_API_URL" not in os.environ


def test_the_example_learns_its_task_in_real_sandboxes() -> None:
    if subprocess.run(
        [SIM, "doctor", "--on", "container"], capture_output=True, check=False
    ).returncode:
        pytest.skip("`sim doctor --on container` finds something lacking")
    plan, result = rollouts.main(steps=12)
    assert plan == ["mv draft locked", "mv locked done"]
    assert result["exec_s.count"] > 4 * 12
