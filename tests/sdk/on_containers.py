"""The published Python SDK against real sandboxes, which have the minimal image."""

import asyncio
import base64
import random
import sys
import time

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    SandboxQuery,
)


def test_a_command_has_its_output_status_folder_and_variables() -> None:
    with Sandbox.create(envs={"A": "x y"}) as box:
        result = box.commands.run('echo "$A $B $PWD"; echo no >&2', envs={"B": "b"}, cwd="/tmp")
        assert (result.stdout, result.stderr) == ("x y b /tmp\n", "no\n")
        with pytest.raises(CommandExitException) as failed:
            box.commands.run("exit 3")
        assert failed.value.exit_code == 3


def test_a_command_reads_its_input_and_a_terminal_has_its_size() -> None:
    with Sandbox.create() as box:
        counter = box.commands.run("wc -c", background=True, stdin=True)
        box.commands.send_stdin(counter.pid, "abc")
        box.commands.close_stdin(counter.pid)
        assert counter.wait().stdout == "3\n"
        shell = box.pty.create(PtySize(rows=20, cols=70))
        shown: list[bytes] = []
        box.pty.send_stdin(shell.pid, b"stty size; exit\n")
        shell.wait(on_pty=shown.append)
        assert b"20 70" in b"".join(shown)


def test_files_outlast_a_pause_and_a_child_has_its_own_copy() -> None:
    with Sandbox.create() as box:
        box.files.write("note", "parent")
        box.pause()
        (child,) = box.connect().fork()
        assert isinstance(child, Sandbox)
        with child:
            child.commands.run("echo -n ' child' >>note")
            assert [it.files.read("note") for it in (box, child)] == ["parent", "parent child"]


def test_a_list_comes_in_pages_and_leaves_out_what_has_ended() -> None:
    tag = {"run": "x=1&y 2"}
    doomed, *kept = [Sandbox.create(metadata=tag, timeout=1) for _ in range(4)]
    for box in kept:
        box.set_timeout(600)
    while doomed.is_running():
        time.sleep(0.1)
    assert kept[0].kill()
    assert not kept[0].kill()
    pages = Sandbox.list(SandboxQuery(metadata=tag), limit=1)
    found = [info.sandbox_id for _ in range(2) for info in pages.next_items()]
    assert (sorted(found), pages.has_next) == (sorted(it.sandbox_id for it in kept[1:]), False)
    with pytest.raises(NotFoundException):
        Sandbox.connect(doomed.sandbox_id)


def test_a_wrong_key_or_template_is_refused() -> None:
    with pytest.raises(AuthenticationException):
        Sandbox.create(api_key="e2b_" + "1" * 40)
    with pytest.raises(SandboxException):
        Sandbox.create("missing")


def test_a_snapshot_keeps_the_files_of_a_source_that_has_changed_and_ended(box: Sandbox) -> None:
    box.files.write("note", "old")
    saved = box.create_snapshot().snapshot_id
    box.files.write("note", "new")
    box.kill()
    assert Sandbox.create(saved).files.read("note") == "old"
    assert Sandbox.delete_snapshot(saved)


def test_commands_run_side_by_side_and_can_be_listed_and_killed(box: Sandbox) -> None:
    box.commands.run("mkfifo pipe")
    reader, sleeper = [box.commands.run(it, background=True) for it in ("cat pipe", "sleep 600")]
    box.commands.run("echo met >pipe")
    assert reader.wait().stdout == "met\n"
    assert sleeper.pid in [it.pid for it in box.commands.list()]
    assert sleeper.kill()


def test_more_clients_than_there_is_room_for_all_get_their_turn() -> None:
    async def echo(number: int) -> int:
        async with await AsyncSandbox.create() as box:
            return int((await box.commands.run(f"echo {number}")).stdout)

    async def crowd() -> list[int]:
        return await asyncio.gather(*map(echo, range(16)))

    assert asyncio.run(crowd()) == list(range(16))


def test_megabytes_pass_unchanged_between_files_and_commands(box: Sandbox) -> None:
    data = random.Random(1).randbytes(4 << 20)
    box.files.write("odd name/'s", data)
    assert base64.b64decode(box.commands.run("mv odd*/* b; base64 b").stdout) == data
    assert box.files.read("b", format="bytes") == data
    assert box.files.list("odd name") == []
    box.files.remove("odd name")
    assert not box.files.exists("odd name")


def test_a_sandbox_has_nothing_of_its_host_or_its_neighbour(box: Sandbox) -> None:
    Sandbox.create().files.write("/tmp/theirs", "x")
    assert [box.files.exists(it) for it in ("/tmp/theirs", __file__)] == [False, False]
    # The server's own PATH begins with the folder of this Python.
    assert sys.prefix not in box.commands.run("env").stdout
