"""Writes each lesson of the manual as a notebook: `python python/tools/notebooks.py`."""

import argparse
import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LESSONS = Path(__file__).parents[2] / "docs" / "lessons"
NOTEBOOKS = Path(__file__).parents[2] / "examples" / "notebooks"


def code_of(line: str) -> str:
    """Returns the Python that does what a line of `sim` does."""
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="+")
    for flag in ("--lesson", "--most", "--cheapest", "--show", "--seeds", "--step"):
        parser.add_argument(flag)
    for flag in ("--vary", "--set"):
        parser.add_argument(flag, action="append")
    parser.add_argument("--no-sensitivity", dest="sensitivity", action="store_false", default=None)
    flags = vars(parser.parse_args(shlex.split(line)))
    command = flags.pop("words")[1]
    if command == "init":
        return f'import sandtable\n\nscenario = sandtable.lesson("{flags["lesson"]}")\nscenario'
    lines = [f"    {name}={value_of(name, it)},\n" for name, it in flags.items() if it is not None]
    return (
        f"sandtable.{command}(\n    scenario,\n{''.join(lines)})"
        if lines
        else f"sandtable.{command}(scenario)"
    )


def value_of(name: str, given: Any) -> str:
    if name in ("vary", "set"):
        pairs = (it.split("=", 1) for it in given)
        return "{" + ", ".join(f'"{key}": {value_of("", it)}' for key, it in pairs) + "}"
    if isinstance(given, bool) or re.fullmatch(r"\d+(\.\d+)?", given):
        return str(given)
    if "," in given:
        return "[" + ", ".join(value_of("", it) for it in given.split(",")) + "]"
    return {"true": "True", "false": "False"}.get(given, f'"{given}"')


def cells_of(page: str) -> Iterator[dict[str, Any]]:
    # The results draw their own charts, and links count from the notebook's folder.
    page = re.sub(r"!\[.*\]\(.*\)\n+", "", page).replace("](../", "](../../docs/")
    for at, part in enumerate(re.split(r"```(?:sh)?\n", page)):
        if at % 2:
            for line in part.splitlines():
                source = code_of(line).splitlines(keepends=True)
                yield {
                    "cell_type": "code",
                    "execution_count": None,
                    "outputs": [],
                    "source": source,
                }
        elif part.strip():
            yield {"cell_type": "markdown", "source": part.strip().splitlines(keepends=True)}


def notebook_of(lesson: Path) -> str:
    cells = cells_of(lesson.read_text(encoding="utf-8"))
    notebook = {
        "cells": [{"id": f"cell-{at}", "metadata": {}} | it for at, it in enumerate(cells)],
        "metadata": {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    NOTEBOOKS.mkdir(exist_ok=True)
    for lesson in LESSONS.glob("*.md"):
        (NOTEBOOKS / f"{lesson.stem}.ipynb").write_text(notebook_of(lesson), encoding="utf-8")
