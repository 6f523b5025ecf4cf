"""What the tests share."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from sandtable.program import SIM

pytest_plugins = ["pytester"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def project() -> Path:
    return Path(__file__).parents[2]


@pytest.fixture
def sim() -> Callable[[str], Any]:
    """Returns what the command prints with `--json`."""
    return lambda line: json.loads(subprocess.check_output([SIM, *line.split(), "--json"]))


@pytest.fixture
def rounds() -> dict[str, Any]:
    """Twelve sandboxes of 10 s on two nodes of three cores, which is two rounds."""
    return {
        "nodes": {"n": {"count": 2, "cores": 3}},
        "workloads": {"w": {"count": 12, "lifetime": "10s"}},
        "goals": {"makespan_s": "<= 20s"},
    }
