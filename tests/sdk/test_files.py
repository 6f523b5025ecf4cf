"""Files through the Python SDK, and through plain HTTP where the SDK would not send the request."""

import io
import os
from typing import Any

import e2b
import httpx
import pytest
from e2b import FileType, Sandbox

MIB = 1 << 20


@pytest.mark.parametrize("way", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
def test_every_way_to_upload_gives_the_same_file(box: Sandbox, way: dict[str, Any]) -> None:
    data, path = bytes(range(256)) * (3 * MIB // 256), '/tmp/a dir/"é" & 100%'
    written = box.files.write(path, data, metadata={"Task": "7"}, **way)
    assert (written.path, written.metadata) == (path, {"task": "7"})
    assert box.files.read(path, format="bytes") == data
    assert b"".join(box.files.read(path, format="stream")) == data
    box.files.write(path, io.BytesIO(), **way)
    assert (box.files.read(path), box.files.get_info(path).metadata) == ("", None)


def test_files_are_listed_moved_and_removed(box: Sandbox) -> None:
    box.files.write_files([{"path": "a/b/one", "data": "1"}, {"path": "~/a/two", "data": "22"}])
    assert [box.files.make_dir("a/c"), box.files.make_dir("a/c")] == [True, False]
    assert box.files.rename("a/b", "a/d").type == FileType.DIR
    assert [it.name for it in box.files.list("a")] == ["c", "d", "two"]
    assert [it.name for it in box.files.list("a", depth=2)] == ["c", "d", "one", "two"]
    two = box.files.get_info("a/two")
    assert (two.path, two.size, two.mode, two.owner) == ("/home/user/a/two", 2, 0o644, "user")
    with pytest.raises(e2b.InvalidArgumentException, match="is a directory"):
        box.files.read("a")
    box.files.remove("a")
    assert not box.files.exists("a/two")
    with pytest.raises(e2b.FileNotFoundException):
        box.files.read("a/two")


def test_several_files_in_one_upload_keep_their_names(box: Sandbox) -> None:
    names = ["a; name=b", "back\\slash", "é 100%"]
    box.files.write_files([{"path": name, "data": name} for name in names])
    assert [box.files.read(name) for name in names] == names


def test_a_user_owns_what_it_writes_in_its_own_home(box: Sandbox) -> None:
    box.files.write("notes", "", user="root")
    notes = box.files.get_info("notes", user="root")
    assert (notes.path, notes.owner) == ("/root/notes", "root")


def test_a_watcher_sees_what_is_written(box: Sandbox) -> None:
    watcher = box.files.watch_dir("/tmp", recursive=True)
    box.files.make_dir("/tmp/a/b")
    box.files.remove("/tmp/a/b")
    events = [(it.type.value, it.name) for it in watcher.get_new_events()]
    assert events == [("create", "a"), ("create", "a/b"), ("remove", "a/b")]
    watcher.stop()


@pytest.mark.parametrize("gzip", [False, True])
def test_an_upload_past_the_disk_is_refused_and_changes_nothing(box: Sandbox, gzip: bool) -> None:
    box.files.write("first", bytes(2 * MIB), gzip=gzip)
    for name, size in [("second", 2 * MIB), ("first", 32 * MIB)]:
        with pytest.raises(e2b.NotEnoughSpaceException, match=r"serve\.disk"):
            box.files.write(name, bytes(size), gzip=gzip)
    assert [(it.name, it.size) for it in box.files.list("~")] == [("first", 2 * MIB)]


def test_all_sandboxes_share_the_storage_and_a_fork_takes_none_of_it() -> None:
    def fill(box: Sandbox) -> None:
        box.files.write("data", bytes(3 * MIB), use_octet_stream=True)

    # Five files of 3 MiB fit in 16 MiB.
    *boxes, sixth = (Sandbox.create(timeout=3600) for _ in range(6))
    for box in boxes:
        fill(box)
    assert [type(it) for it in boxes[0].fork(count=3, timeout=3600)] == [Sandbox] * 3
    with pytest.raises(e2b.NotEnoughSpaceException, match=r"serve\.storage"):
        fill(sixth)
    boxes[1].files.remove("data")
    fill(sixth)


def test_an_upload_needs_the_sandboxs_token_and_a_sound_body(box: Sandbox) -> None:
    def status(headers: dict[str, str]) -> int:
        url = os.environ["E2B_SANDBOX_URL"] + "/files?path=data"
        headers = {**box.connection_config.sandbox_headers, **headers}
        return httpx.post(url, headers=headers, content=b"text", trust_env=False).status_code

    assert status({"X-Access-Token": "0" * 32}) == 401
    assert status({"Content-Encoding": "gzip"}) == 400
    assert status({"Content-Type": "multipart/form-data; boundary=b"}) == 400
    assert status({"X-Metadata-Key": "v" * 4096}) == 400
    assert not box.files.exists("data")
    assert status({}) == 200


def test_a_signed_url_is_refused_by_name(box: Sandbox) -> None:
    reply = httpx.get(box.download_url("data"), trust_env=False)
    assert (reply.status_code, "signed URL" in reply.text) == (501, True)
