"""The notebooks and the manual's Python run as they stand, and the stubs match the module."""

import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import notebooks

LESSONS = sorted(notebooks.LESSONS.glob("*.md"))
IS_WHOLE = "WHOLE_LESSONS" in os.environ

# The Rust tests hold the lessons' figures against theory, so here each run is cut short, unless
# WHOLE_LESSONS is set.
LIGHTEN = """
import sandtable

def lighten(study, **lighter):
    def light(scenario, **keywords):
        keys = keywords.get("set", {}) | {"duration": "2s", "warmup": 0}
        return study(scenario, **keywords | lighter | {"set": keys})
    return light

sandtable.run = lighten(sandtable.run)
sandtable.sweep = lighten(sandtable.sweep, seeds=1)
sandtable.plan = lighten(sandtable.plan, seeds=1, range=(8, 12), sensitivity=False)
"""


@pytest.mark.parametrize("lesson", LESSONS, ids=lambda it: it.stem)
@pytest.mark.timeout(0 if IS_WHOLE else 300)
def test_a_notebook_is_its_lesson_and_shows_a_report_for_each_study(lesson: Path) -> None:
    text = (notebooks.NOTEBOOKS / f"{lesson.stem}.ipynb").read_text(encoding="utf-8")
    assert text == notebooks.notebook_of(lesson), "run python/tools/notebooks.py"
    notebook = nbformat.reads(text, 4)
    nbformat.validate(notebook)
    studies = [it for it in notebook.cells if it.source.startswith("sandtable.")]
    if not IS_WHOLE:
        notebook.cells.insert(0, nbformat.v4.new_code_cell(LIGHTEN))
    NotebookClient(notebook).execute()
    assert studies
    assert all("<iframe" in it.outputs[-1].data["text/html"] for it in studies)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/how-to/python.md", "docs/how-to/write-a-policy.md"]
)
def test_a_pages_python_runs(project: Path, page: str) -> None:
    for folder in ("scenarios", "examples"):
        Path(folder).symlink_to(project / folder)
    blocks = re.findall(
        r"```python\n(.*?)```", (project / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert blocks
    # The whole burst is too heavy for a test.
    code = "".join(blocks).replace('burst.toml", set={', 'burst.toml", set={"duration": "5s", ')
    exec(code, {})  # noqa: S102


def test_the_stubs_match_the_extension_module() -> None:
    subprocess.run([sys.executable, "-m", "mypy.stubtest", "sandtable._native"], check=True)
