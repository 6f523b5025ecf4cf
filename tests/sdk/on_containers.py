"""The published Python SDK against real sandboxes, which have the minimal image."""

import pytest
from e2b import CommandExitException, PtySize, Sandbox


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
