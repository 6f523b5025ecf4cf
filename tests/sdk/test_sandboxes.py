"""Sandboxes and commands through the Python SDK. Timeouts and sleeps are in virtual seconds."""

import time
from collections.abc import Callable
from typing import Any

import e2b
import pytest
from e2b import Sandbox, SandboxQuery, SandboxState

HOUR = 3600


def wait_until(holds: Callable[[], bool]) -> None:
    """Returns once a condition holds. If it never does, the test's timeout ends the wait."""
    while not holds():
        time.sleep(0.01)


def pages(limit: int = 100, **query: Any) -> list[list[str]]:
    paginator, found = Sandbox.list(SandboxQuery(**query), limit=limit), []
    while paginator.has_next:
        found.append([info.sandbox_id for info in paginator.next_items()])
    return found


def test_a_sandbox_has_its_templates_size_and_is_gone_once_killed() -> None:
    box = Sandbox.create("large", timeout=HOUR, metadata={"task": "é &=%"})
    info = Sandbox.connect(box.sandbox_id).get_info()
    assert (info.template_id, info.cpu_count, info.memory_mb) == ("large", 2, 2048)
    assert (info.state, info.metadata) == (SandboxState.RUNNING, {"task": "é &=%"})
    assert [box.is_running(), box.kill(), box.is_running(), box.kill()] == [
        True,
        True,
        False,
        False,
    ]
    with pytest.raises(e2b.SandboxNotFoundException):
        box.get_info()
    with pytest.raises(e2b.SandboxNotFoundException):
        box.connect()
    with pytest.raises(e2b.SandboxNotRunningException):
        box.commands.run("true")


def test_a_list_is_filtered_and_comes_in_pages_with_the_newest_first() -> None:
    tags = ["a &=%", "other", "a &=%", "a &=%"]
    a, b, c, d = (Sandbox.create(timeout=HOUR, metadata={"tag": it}).sandbox_id for it in tags)
    Sandbox.pause(c)
    assert pages(limit=3) == [[d, c, b], [a]]
    assert pages(limit=2, metadata={"tag": "a &=%"}) == [[d, c], [a]]
    assert pages(state=[SandboxState.PAUSED]) == [[c]]
    assert pages(template="large") == [[]]


def test_a_timeout_kills_and_a_connect_never_shortens_it(box: Sandbox) -> None:
    end = box.get_info().end_at
    assert box.connect(timeout=1).get_info().end_at == end
    box.set_timeout(2 * HOUR)
    assert box.get_info().end_at > end
    box.set_timeout(1)
    wait_until(lambda: pages() == [[]])


def test_a_paused_sandbox_answers_nothing_until_it_is_resumed(box: Sandbox) -> None:
    box.files.write("kept", "1")
    assert [box.pause(), box.pause(), box.is_running()] == [True, False, False]
    with pytest.raises(e2b.SandboxNotRunningException):
        box.files.read("kept")
    assert box.connect(timeout=HOUR).files.read("kept") == "1"


def test_a_sandbox_pauses_at_its_timeout_and_a_command_resumes_it() -> None:
    box = Sandbox.create(timeout=HOUR, lifecycle={"on_timeout": "pause", "auto_resume": True})
    box.set_timeout(1)
    wait_until(lambda: box.get_info().state == SandboxState.PAUSED)
    assert box.commands.run("whoami").stdout == "user\n"
    assert box.get_info().state == SandboxState.RUNNING


def test_forks_start_with_their_parents_files_and_then_go_their_own_way(box: Sandbox) -> None:
    box.files.write("state", "parent")
    first, second = (it for it in box.fork(count=2, timeout=HOUR) if isinstance(it, Sandbox))
    first.files.write("state", "first")
    assert [it.files.read("state") for it in (box, first, second)] == ["parent", "first", "parent"]


def test_a_snapshot_outlives_its_sandbox_until_it_is_deleted(box: Sandbox) -> None:
    box.files.write("state", "before")
    snapshot = box.create_snapshot(name="ready").snapshot_id
    box.files.write("state", "after")
    assert [it.snapshot_id for it in Sandbox.list_snapshots(box.sandbox_id).next_items()] == [
        snapshot
    ]
    box.kill()
    assert Sandbox.create("ready", timeout=HOUR).files.read("state") == "before"
    assert [Sandbox.delete_snapshot(snapshot), Sandbox.delete_snapshot(snapshot)] == [True, False]


def test_metrics_give_the_size_and_what_the_files_take(box: Sandbox) -> None:
    (before,) = box.get_metrics()
    box.files.write("data", bytes(5000))
    (after,) = box.get_metrics()
    assert (after.cpu_count, after.mem_total, after.disk_total) == (1, 512 << 20, 4 << 20)
    assert after.disk_used - before.disk_used == 5000 + 1024


def test_a_rule_gives_a_commands_output_and_exit_code(box: Sandbox) -> None:
    seen: list[str] = []
    with pytest.raises(e2b.CommandExitException) as failure:
        box.commands.run("pytest -x", on_stdout=seen.append)
    assert (failure.value.exit_code, failure.value.stderr) == (1, "warning\n")
    assert seen == [failure.value.stdout] == ["1 failed, 2 passed ✓\n"]
    unmatched = box.commands.run("echo pytest")
    assert (unmatched.exit_code, unmatched.stdout) == (0, "")


def test_a_background_command_is_listed_until_it_ends_or_is_killed(box: Sandbox) -> None:
    endless = box.commands.run("sleep infinity", background=True, timeout=0)
    assert box.commands.run("sleep 5", background=True).wait().exit_code == 0
    assert [it.pid for it in box.commands.list()] == [endless.pid]
    attached = box.commands.connect(endless.pid)
    assert [endless.kill(), endless.kill()] == [True, False]
    with pytest.raises(e2b.CommandExitException):
        attached.wait()


def test_a_command_ends_at_its_timeout_or_with_its_sandbox(box: Sandbox) -> None:
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep infinity", timeout=5)
    assert box.commands.list() == []
    endless = box.commands.run("sleep infinity", background=True, timeout=0)
    box.kill()
    with pytest.raises(e2b.SandboxNotRunningException):
        endless.wait()


def test_a_wrong_key_a_wrong_template_and_a_full_quota_each_raise_their_exception() -> None:
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    with pytest.raises(e2b.SandboxException, match=r"`larg`.*`base`, `large`"):
        Sandbox.create("larg")
    for _ in range(20):
        Sandbox.create(timeout=HOUR)
    with pytest.raises(e2b.RateLimitException, match="quota"):
        Sandbox.create()


def test_a_terminal_and_standard_input_are_refused_by_name(box: Sandbox) -> None:
    with pytest.raises(e2b.SandboxException, match="simulated sandbox has no terminal"):
        box.pty.create(e2b.PtySize(rows=24, cols=80))
    reader = box.commands.run("sleep infinity", background=True, stdin=True, timeout=0)
    with pytest.raises(e2b.SandboxException, match="has no process that reads its standard input"):
        box.commands.send_stdin(reader.pid, "text")
