"""What every test has: the server that `tests/sdk/run` started, with no sandbox in it."""

import os
from collections.abc import Iterator

import pytest
from e2b import Sandbox


def pytest_sessionstart() -> None:
    # Without these variables the SDK would call E2B's own service.
    for name in ("E2B_API_URL", "E2B_SANDBOX_URL"):
        if not os.environ.get(name, "").startswith("http://127.0.0.1:"):
            pytest.exit("start these tests with tests/sdk/run", returncode=2)


@pytest.fixture(autouse=True)
def kill_what_is_left() -> Iterator[None]:
    yield
    for info in Sandbox.list().next_items():
        Sandbox.kill(info.sandbox_id)


@pytest.fixture
def box() -> Sandbox:
    return Sandbox.create(timeout=3600)
