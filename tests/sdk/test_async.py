"""The asynchronous Python SDK, which has transports of its own and watches through a stream."""

import asyncio

import e2b
import pytest
from e2b import AsyncSandbox

HOUR = 3600
pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"


async def test_episodes_run_side_by_side() -> None:
    async def episode(task: str) -> tuple[str, str]:
        async with await AsyncSandbox.create(timeout=HOUR) as box:
            await box.files.write("task", task, gzip=len(task) > 1)
            result = await box.commands.run("whoami")
            return result.stdout, await box.files.read("task")

    tasks = [str(number) for number in range(16)]
    assert await asyncio.gather(*map(episode, tasks)) == [("user\n", task) for task in tasks]
    assert await AsyncSandbox.list().next_items() == []


async def test_files_last_through_a_pause_a_fork_and_a_snapshot() -> None:
    box = await AsyncSandbox.create(timeout=HOUR)
    await box.files.write("state", "1")
    await box.pause()
    assert (await box.get_info()).state == e2b.SandboxState.PAUSED
    (child,) = await (await box.connect(timeout=HOUR)).fork(timeout=HOUR)
    assert isinstance(child, AsyncSandbox)
    snapshot = (await child.create_snapshot()).snapshot_id
    copy = await AsyncSandbox.create(snapshot, timeout=HOUR)
    assert await copy.files.read("state") == "1"
    assert [it.cpu_count for it in await copy.get_metrics()] == [1]
    assert await AsyncSandbox.delete_snapshot(snapshot)


async def test_a_command_fails_times_out_or_is_killed() -> None:
    box = await AsyncSandbox.create(timeout=HOUR)
    with pytest.raises(e2b.CommandExitException, match="warning"):
        await box.commands.run("pytest")
    with pytest.raises(e2b.TimeoutException):
        await box.commands.run("sleep infinity", timeout=5)
    endless = await box.commands.run("sleep infinity", background=True, timeout=0)
    assert [it.pid for it in await box.commands.list()] == [endless.pid]
    assert await endless.kill()
    with pytest.raises(e2b.CommandExitException):
        await endless.wait()


async def test_a_watch_streams_events_until_its_sandbox_is_killed() -> None:
    box = await AsyncSandbox.create(timeout=HOUR)
    events: list[e2b.FilesystemEvent] = []
    ended: asyncio.Future[Exception | None] = asyncio.Future()
    await box.files.watch_dir("~", events.append, on_exit=ended.set_result, include_entry=True)
    await box.files.write("log", "abc")
    await box.kill()
    assert isinstance(await ended, e2b.SandboxNotRunningException)
    seen = [(it.type.value, it.name, it.entry and it.entry.size) for it in events]
    assert seen == [("create", "log", 3), ("chmod", "log", 3), ("write", "log", 3)]
