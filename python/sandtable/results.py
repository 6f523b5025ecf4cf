"""What a study returns."""

import html
import shutil
import tempfile
import weakref
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sandtable.call import Call, FilePath
from sandtable.console import Answer, carry_out
from sandtable.errors import Error
from sandtable.policy import Policy

if TYPE_CHECKING:
    import pyarrow as pa


class Folder:
    """Where a command writes. Unless the user has named it, it is removed with this object."""

    def __init__(self, out: FilePath | None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="sandtable-") if out is None else out).absolute()
        self.is_temporary = out is None
        if self.is_temporary:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Result:
    """The result of a study. A notebook shows its report, and `print` what the command prints."""

    def __init__(self, answer: Answer, folder: Folder) -> None:
        self.summary: dict[str, Any] = answer.summary
        """What the command prints with `--json`."""
        self.failure: str | None = answer.failure
        """Why a check failed, a plan has no answer, or a fit differs from its trace."""
        self._text, self._folder = answer.text, folder
        self._written = self._stamp()

    @property
    def passed(self) -> bool:
        """Whether there is no `failure`, and no goal of a run was missed."""
        return self.failure is None and self.summary.get("goals_met") is not False

    @property
    def folder(self) -> Path:
        """The folder of its files. Without `out`, it lasts only as long as this result."""
        return self._folder.path

    def _stamp(self) -> tuple[int, int] | None:
        """Tells one report from the next, since each is a new file."""
        report = self.folder / "report.html"
        return (report.stat().st_ino, report.stat().st_mtime_ns) if report.is_file() else None

    def _file(self, name: str) -> Path:
        """Returns one of its files, which are read only when they are asked for."""
        if self._stamp() != self._written:
            raise Error(f"{self.folder} no longer holds this result; give each study its own `out`")
        return self.folder / name

    def __repr__(self) -> str:
        report = str(self.folder / "report.html")
        until = ", while this result exists; `out=` keeps it" if self._folder.is_temporary else ""
        return self._text.replace(report, report + until)

    def _repr_html_(self) -> str | None:
        if self._written is None:
            return None
        # A frame keeps the report's style from the notebook's.
        page = html.escape(self._file("report.html").read_text(encoding="utf-8"))
        style = "width:100%;height:44rem;border:0;background:white;resize:vertical"
        return f'<iframe sandbox title="Report" style="{style}" srcdoc="{page}"></iframe>'


class Run(Result):
    """The result of one run."""

    def __init__(self, answer: Answer, folder: Folder, policies: dict[str, Policy]) -> None:
        super().__init__(answer, folder)
        self.policies = policies
        """The Python policies that its scenario may name."""

    def __getitem__(self, figure: str) -> Any:
        """Returns a figure by its dotted name, such as `time_to_ready_s.p99`."""
        try:
            return reduce(dict.__getitem__, figure.split("."), self.summary)
        except (KeyError, TypeError):
            raise KeyError(figure) from None

    @cached_property
    def timeline(self) -> "pa.Table":
        """The time series, with the columns of `timeline.csv`."""
        from sandtable import tables

        return tables.read(self._file("timeline.csv"))

    @cached_property
    def sandboxes(self) -> "pa.Table":
        """A row for each sandbox. Unless `record` named "sandboxes", this repeats the run."""
        from sandtable import tables

        folder = self._folder if self._file("sandboxes.csv").is_file() else self._record()
        whole = ("commands", "trainer", "step", "group")
        return tables.read(folder.path / "sandboxes.csv", whole=whole)

    def _record(self) -> Folder:
        folder = Folder(None)
        call = Call(["run"], operands=[str(self._file("scenario.toml"))], policies=self.policies)
        call.add(record="sandboxes", out=folder.path)
        if carry_out(call, None).summary["digest"] != self.summary["digest"]:
            raise Error(
                "the run did not repeat, as when its policy reads more than its candidates; "
                'pass record="sandboxes" to keep the rows of the first run'
            )
        return folder


class Sweep(Result):
    """The result of a sweep."""

    @cached_property
    def points(self) -> "pa.Table":
        """A row for each combination, with its values as text and the mean of every figure."""
        import pyarrow as pa

        rows = [
            point["set"] | {name: it["mean"] for name, it in point["figures"].items()}
            for point in self.summary["points"]
        ]
        names = dict.fromkeys(name for row in rows for name in row)
        return pa.table({name: [row.get(name) for row in rows] for name in names})

    @cached_property
    def runs(self) -> "pa.Table":
        """A row for each combination and seed, with the columns of `runs.csv`."""
        from sandtable import tables

        text = ["digest", *self.summary["points"][0]["set"]]
        return tables.read(self._file("runs.csv"), text, whole=["point", "seed", "goals_met"])


class Fit(Result):
    """A workload that was fitted to a trace. It can stand for its scenario file in any study."""

    def __init__(self, answer: Answer, folder: Folder, path: Path) -> None:
        super().__init__(answer, folder)
        self.path = path
        """The scenario file, which has workloads and no cluster."""

    def __fspath__(self) -> str:
        return str(self.path)


class Lesson:
    """A lesson's scenario file. It can stand for its path, and shows as its text."""

    def __init__(self, folder: Folder, path: Path) -> None:
        self._folder, self._path = folder, path

    def __fspath__(self) -> str:
        return str(self._path)

    def __repr__(self) -> str:
        return self._path.read_text(encoding="utf-8")
