"""Each study gives the command's figures, which follow from arithmetic."""

import gc
import html
import logging
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tomlkit

import sandtable
from sandtable.program import SIM

ENDLESS = {
    "duration": "1000d",
    "nodes": {"n": {"cores": 99}},
    "workloads": {"w": {"arrivals": {"poisson": "1000/s"}, "exec": {"cpu": "1ms"}}},
}


def test_each_study_prints_what_its_command_does(
    sim: Callable[[str], Any], rounds: dict[str, Any]
) -> None:
    rounds["workloads"]["w"] |= {"lifetime": {"uniform": ["9s", "10s"]}}
    Path("s.toml").write_text(tomlkit.dumps(rounds))
    first = sandtable.run("s.toml", seed=7, set={"nodes.n.count": 3}, record="trace", out="a")
    assert first.summary == sim("run s.toml --seed 7 --set nodes.n.count=3")
    assert sandtable.run(rounds, seed=7, set={"nodes.n.count": 3}).summary == first.summary
    assert sandtable.replay(first, copies=2, out="b").summary == sim("replay a --copies 2")
    assert sandtable.compare(first, "b").summary == sim("compare a b")
    assert sandtable.fit(first).summary == sim("trace fit a/trace.csv --out f.toml")
    swept = sandtable.sweep("s.toml", {"nodes.n.count": [1, 2]}, seeds=2)
    assert swept.summary == sim("sweep s.toml --vary nodes.n.count=1,2 --seeds 2")
    plan = sandtable.plan("s.toml", least="nodes.n.count", range=(1, 9), sensitivity=False)
    assert plan.summary == sim("plan s.toml --least nodes.n.count --range 1..9 --no-sensitivity")
    assert plan.summary["answer"] == 2
    assert sandtable.check("s.toml", seeds=3).summary == sim("check s.toml --seeds 3")


@pytest.mark.parametrize(
    "value", ["5s", np.str_("5s"), timedelta(seconds=5), {"uniform": ["5s", "5s"]}]
)
def test_a_value_may_have_any_of_pythons_usual_types(rounds: dict[str, Any], value: Any) -> None:
    key = "workloads.w.lifetime"
    assert sandtable.run(rounds, set={key: value, "nodes.n.count": np.int64(1)})["makespan_s"] == 20
    assert sandtable.sweep(rounds, {key: [value]}, seeds=1).points["makespan_s"].to_pylist() == [10]
    rounds["workloads"]["w"]["lifetime"] = value
    assert sandtable.run(rounds)["makespan_s"] == 10


def test_a_dict_counts_its_paths_from_the_working_directory(rounds: dict[str, Any]) -> None:
    Path("-base.toml").write_text(tomlkit.dumps(rounds))
    assert (
        sandtable.run({"extends": Path("-base.toml"), "nodes": {"n": {"count": 4}}})["makespan_s"]
        == 10
    )
    assert sandtable.run("-base.toml")["makespan_s"] == 20


def test_a_bad_scenario_raises_the_commands_own_message() -> None:
    Path("s.toml").write_text("[nodes.n]\ncoers = 3\n")
    with pytest.raises(sandtable.InputError, match="s.toml:2") as raised:
        sandtable.run("s.toml")
    said = subprocess.run(
        [SIM, "run", "s.toml"], capture_output=True, text=True, check=False
    ).stderr
    assert said == f"error: {raised.value}\n"
    with pytest.raises(sandtable.InputError, match="--seeds"):
        sandtable.sweep("s.toml", seeds=0)
    with pytest.raises(TypeError, match="'sead'"):
        sandtable.run("s.toml", sead=1)


def test_a_failed_gate_is_a_result_that_says_why(rounds: dict[str, Any]) -> None:
    tight = {"goals.makespan_s": "<= 9s"}
    plan = sandtable.plan(rounds, least="nodes.n.count", seeds=1, set=tight)
    assert (plan.passed, plan.summary["answer"]) == (False, None)
    check = sandtable.check(rounds, against={"nodes.n.count": 4}, seeds=2)
    assert not check.passed
    assert "makespan_s" in check.failure
    assert [sandtable.run(rounds, set=keys).passed for keys in ({}, tight)] == [True, False]


def test_notes_are_logged_and_warnings_warn(
    rounds: dict[str, Any], caplog: pytest.LogCaptureFixture
) -> None:
    with pytest.warns(sandtable.ResultWarning) as caught, caplog.at_level(logging.WARNING):
        sandtable.run(rounds, set={"duration": "5s", "scheduler.recheck": False})
    assert "`scheduler.recheck` does nothing" in caplog.text
    assert {it.filename for it in caught} == {__file__}


def test_pandas_and_polars_take_the_tables_without_a_copy(rounds: dict[str, Any]) -> None:
    rounds["workloads"] = {"007": rounds["workloads"]["w"]}
    result = sandtable.run(rounds)
    rows = result.sandboxes
    assert rows.equals(sandtable.run(rounds, record="sandboxes").sandboxes)
    assert sorted(rows["queue_s"].to_pylist()) == [0] * 6 + [10] * 6
    assert set(rows["workload"].to_pylist()) == {"007"}
    assert sum(result.timeline["arrivals"].to_pylist()) == 12

    def address(table: pa.Table) -> int:
        return table["ended_s"].chunk(0).buffers()[1].address

    assert address(pa.table(rows.to_pandas(types_mapper=pd.ArrowDtype))) == address(rows)
    assert address(pl.from_arrow(rows).to_arrow()) == address(rows)


def test_a_sweep_has_a_row_for_each_point_and_for_each_run(rounds: dict[str, Any]) -> None:
    swept = sandtable.sweep(
        rounds, {"nodes.n.count": range(1, 3), "nodes.n.cores": "3..6:3"}, seeds=2
    )
    assert swept.points["makespan_s"].to_pylist() == [40, 20, 20, 10]
    assert swept.runs["makespan_s"].to_pylist() == [40, 40, 20, 20, 20, 20, 10, 10]


@pytest.mark.parametrize("convert", [lambda it: it, pl.from_pandas, pa.table])
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_a_trace_may_be_a_data_frame(convert: Callable[[pd.DataFrame], Any], unit: str) -> None:
    frame = pd.DataFrame(
        {
            "asked": pd.date_range("2026-03-29 01:59:58", periods=4, freq="s", tz="Europe/Paris"),
            "duration": pd.to_timedelta([2500] * 4, "ms").as_unit(unit),
            "workload": pd.Categorical(["a,b"] * 4),
            "tags": [["x"]] * 4,
        }
    )
    trace, columns = convert(frame), {"arrival": "asked"}
    # The clocks go forward between the second row and the third, which are a second apart.
    assert sandtable.replay(trace, columns=columns)["makespan_s"] == 5.5
    assert (
        sandtable.replay(trace, {"nodes": {"n": {"cores": 1}}}, columns=columns)["makespan_s"] == 10
    )


def test_a_result_never_shows_the_files_of_a_later_study(rounds: dict[str, Any]) -> None:
    first, second = (sandtable.run(rounds, set={"workloads.w.count": it}, out="o") for it in (3, 5))
    for table in ("timeline", "sandboxes"):
        with pytest.raises(sandtable.Error, match="no longer holds"):
            getattr(first, table)
    assert (sum(second.timeline["arrivals"].to_pylist()), len(second.sandboxes)) == (5, 5)


def test_a_fit_stands_for_its_scenario() -> None:
    fitted = sandtable.fit(pd.DataFrame({"arrival_s": range(200), "duration_s": 3}))
    result = sandtable.run(fitted, set={"nodes.n.cores": 99})
    assert result["sandboxes.completed"] == 200


def test_a_result_shows_its_report_and_clears_up_after_itself(rounds: dict[str, Any]) -> None:
    result = sandtable.run(rounds)
    folder = result.folder
    assert html.escape((folder / "report.html").read_text()) in result._repr_html_()
    assert "12" in repr(result)
    del result
    gc.collect()
    assert not folder.exists()
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("study", [sandtable.run, sandtable.sweep])
def test_other_threads_run_meanwhile_and_ctrl_c_stops_a_study(
    study: Callable[..., Any], rounds: dict[str, Any]
) -> None:
    has_begun = threading.Event()

    def interrupt() -> None:
        has_begun.wait()
        signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        study(ENDLESS, out="o", progress=lambda share, doing: doing and has_begun.set())
    assert not Path("o/report.html").exists()
    assert sandtable.run(rounds).passed


def test_the_bar_shows_where_the_run_is(
    capsys: pytest.CaptureFixture[str], rounds: dict[str, Any]
) -> None:
    def slow(nodes: sandtable.Candidates) -> int:
        threading.Event().wait(0.03)
        return 0

    sandtable.run(rounds, policy=slow, progress=True)
    assert "%" in capsys.readouterr().err


def test_the_package_holds_the_command() -> None:
    said = subprocess.check_output([sys.executable, "-m", "sandtable", "--version"], text=True)
    assert said == f"sim {sandtable.__version__}\n"
