"""Builds the wheel with maturin, after it has put the `sim` program into the package.

`sim` stays a program of its own, because it copies itself to hosts that have no Python.
"""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin

build_sdist = maturin.build_sdist
get_requires_for_build_sdist = maturin.get_requires_for_build_sdist
get_requires_for_build_wheel = maturin.get_requires_for_build_wheel
get_requires_for_build_editable = maturin.get_requires_for_build_editable
prepare_metadata_for_build_wheel = maturin.prepare_metadata_for_build_wheel


def build_wheel(*arguments: Any, **keywords: Any) -> Any:
    add_program()
    return maturin.build_wheel(*arguments, **keywords)


def build_editable(*arguments: Any, **keywords: Any) -> Any:
    add_program()
    return maturin.build_editable(*arguments, **keywords)


def add_program() -> None:
    # With both packages named, their dependencies get the features that maturin's build gives them.
    line = "cargo build --release --locked -p sandtable -p sandtable-python --bin sim"
    said = subprocess.check_output([*line.split(), "--message-format=json-render-diagnostics"])
    (program,) = filter(None, (json.loads(it).get("executable") for it in said.splitlines()))
    folder = Path("python/sandtable/bin")
    folder.mkdir(exist_ok=True)
    shutil.copy(program, folder)
