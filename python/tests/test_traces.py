"""Traces as pandas, polars, DuckDB, Arrow and the OpenTelemetry SDK write them."""

import json
import lzma
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import set_span_in_context

import sandtable

Sim = Callable[[str], Any]

# The clocks of Berlin go forward an hour between the second start and the third.
STARTS = pd.Timestamp("2026-03-29T00:59:50Z") + pd.to_timedelta([0, 4, 12, 30], unit="s")
FRAME = pd.DataFrame(
    {
        "sandbox": ["a", "b", "c", "d"],
        "workload": pd.Categorical(["x", "y", "x", "x"]),
        "start": STARTS,
        "duration": pd.to_timedelta([20, 10, 5, 1], unit="s"),
        "cpu": [2, None, 0.5, 1],
    }
)
CSV = "sandbox,workload,start_s,duration_s,cpu\na,x,0,20,2\nb,y,4,10,\nc,x,12,5,0.5\nd,x,30,1,1\n"


def variants() -> Iterator[tuple[str, Callable[[str], object]]]:
    for unit in ["s", "ms", "us", "ns"]:
        for zone in ["UTC", "Europe/Berlin", None]:
            starts = STARTS.tz_convert(zone).as_unit(unit)
            frame = FRAME.assign(start=starts, duration=FRAME.duration.dt.as_unit(unit))
            yield f"pandas-{unit}-{zone}", frame.to_parquet
    for codec in ["gzip", "zstd", "brotli", "lz4", None]:
        yield f"pandas-{codec}", lambda path, it=codec: FRAME.to_parquet(path, compression=it)
    yield "pandas-index", FRAME.set_index("sandbox").to_parquet
    yield "pandas-folders", lambda path: FRAME.to_parquet(path, partition_cols=["workload"])
    yield "pandas-feather", FRAME.to_feather
    yield "int96", lambda path: FRAME.to_parquet(path, flavor="spark")
    polars = pl.from_pandas(FRAME).with_columns(notes=pl.lit([1, 2]))
    yield "polars", polars.write_parquet
    yield "polars-ipc", lambda path: polars.write_ipc(path, compression="zstd")
    yield "polars-stream", polars.write_ipc_stream
    for name, columns, options in [
        ("duckdb", "*", ""),
        ("duckdb-decimal", "* replace (cpu::decimal(4, 2) as cpu)", ""),
        ("duckdb-folders", "*", ", partition_by (workload)"),
    ]:
        query = f"copy (select {columns} from frame) to '{{}}' (format parquet{options})"
        yield name, lambda path, it=query: sql(it.format(path))
    for orient in ["columns", "index", "records", "split", "table"]:
        yield orient, lambda path, it=orient: FRAME.to_json(path, orient=it, date_format="iso")
    lines = FRAME.to_json(orient="records", lines=True, date_format="iso").encode()
    yield "xz", lambda path: Path(path).write_bytes(lzma.compress(lines))


def sql(query: str) -> None:
    duckdb.connect().register("frame", FRAME).execute(query)


@pytest.mark.parametrize(("name", "write"), list(variants()), ids=[it for it, _ in variants()])
def test_a_frame_replays_as_its_csv_does(
    sim: Sim, name: str, write: Callable[[str], object]
) -> None:
    Path("t.csv").write_text(CSV)
    write("t")
    assert sim("replay t") == sim("replay t.csv"), name
    assert sim("trace stats t --where workload=x --where duration>=5s")["sandbox_seconds"] == 25


def test_the_layout_with_no_names_takes_positions(sim: Sim) -> None:
    FRAME.to_json("t.json", orient="values", date_format="iso")
    for columns in ["start=2,duration=3", "start=#3,duration=#4"]:
        assert sim(f"trace stats t.json --columns {columns}")["sandbox_seconds"] == 36


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "values"])
def test_a_layout_that_is_one_object_may_have_any_size(sim: Sim, orient: Any) -> None:
    rows = 2_000
    frame = pd.DataFrame({"start_s": range(rows), "prompt": "x" * 10_000, "duration_s": 2})
    frame.to_json("t.json", orient=orient)
    columns = " --columns start_s=0,duration_s=2" if orient == "values" else ""
    stats = sim(f"trace stats t.json{columns}")
    assert (stats["sandboxes"], stats["span_s"]) == (rows, rows + 1)


def test_a_type_says_more_than_a_name_and_a_struct_has_columns(sim: Sim) -> None:
    times = pa.StructArray.from_arrays([pa.array(STARTS), pa.array([2] * 4)], ["start", "took"])
    pq.write_table(pa.table({"times": times, "duration_ms": FRAME.duration}), "t")
    assert sim("trace stats t --columns start=times.start")["sandbox_seconds"] == 36
    assert sim("trace stats t --columns start=times.start,duration=times.took")["span_s"] == 32


def test_an_interval_of_months_is_refused() -> None:
    sql("copy (select start, interval '1 month 2 s' as duration from frame) to 't.parquet'")
    with pytest.raises(sandtable.Error, match="months"):
        sandtable.replay("t.parquet")


def test_a_run_writes_the_same_tables_as_parquet(sim: Sim, project: Path) -> None:
    scenario = project / "tests/samples/everything.toml"
    for form in ["csv", "parquet"]:
        sim(f"run {scenario} --record sandboxes,trace --format {form} --out {form}")
    for name in ["timeline", "sandboxes", "trace"]:
        written = pd.read_parquet(f"parquet/{name}.parquet")
        expected = pd.read_csv(f"csv/{name}.csv", float_precision="round_trip")
        assert list(written) == list(expected)
        for column in written:
            assert written[column].dropna().tolist() == expected[column].dropna().tolist(), column


def test_frames_join_and_a_study_takes_a_part_of_one() -> None:
    calls = pl.DataFrame({"sandbox": ["a", "b"], "start": STARTS[:2], "duration_s": [3, 4]})
    run = sandtable.replay(FRAME, join=calls, where="workload=x", cpu_share="100%")
    assert (run["sandboxes.completed"], run["cpu.core_seconds"]) == (3, 3)
    cluster = {"nodes": {"n": {"cores": 2}}, "goals": {"time_to_ready_s.max": "<= 0s"}}
    keywords: Any = {"trace": FRAME, "window": "0..10s", "sensitivity": False}
    assert sandtable.plan(cluster, least="nodes.n.count", **keywords).summary["answer"] == 2


def spans() -> Any:
    """Two agents each take a turn of 2 s and 50 tokens, and then run a tool for 3 s."""
    exporter = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "agents"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer, second = provider.get_tracer("test"), 10**9

    def span(operation: str, start: int, end: int, parent: Any = None, **usage: int) -> Any:
        attributes = {f"gen_ai.usage.{key}": it for key, it in usage.items()}
        made = tracer.start_span(
            operation,
            parent and set_span_in_context(parent),
            attributes={"gen_ai.operation.name": operation, **attributes},
            start_time=STARTS[0].value + start * second,
        )
        made.end(STARTS[0].value + end * second)
        return made

    for start in [0, 4]:
        agent = span("invoke_agent", start, start + 6)
        span("chat", start, start + 2, agent, output_tokens=50, input_tokens=900)
        span("execute_tool", start + 2, start + 5, agent)
    return exporter.get_finished_spans()


def test_the_spans_of_the_sdk_are_turns_and_commands_in_each_encoding(sim: Sim) -> None:
    made = spans()
    encodings = [
        "".join(it.to_json() + "\n" for it in made),
        "".join(it.to_json(indent=None) + "\n" for it in made),
        json.dumps(MessageToDict(encode_spans(made)), indent=2),
        json.dumps(MessageToDict(encode_spans(made), preserving_proto_field_name=True)),
        # A collector writes a line for each batch, and a trace may lie in several.
        "\n".join(json.dumps(MessageToDict(encode_spans([it]))) for it in reversed(made)),
    ]
    expected = {"sandboxes": 2, "span_s": 10, "command_seconds": 6, "turns": 2, "tokens": 100}
    for text in encodings:
        Path("t.json").write_text(text)
        assert sim("trace stats t.json --where service.name=agents").items() >= expected.items()
        assert sim("replay t.json")["makespan_s"] == 10
