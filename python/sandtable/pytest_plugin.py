"""The fixture `sandtable_cluster`, which pytest finds by itself."""

from collections.abc import Iterator

import pytest

from sandtable.call import Scenario
from sandtable.service import Cluster, serve

DEFAULT: Scenario = {
    "extends": "container",
    "nodes": {"n": {"cores": 64}},
    "workloads": {"base": {}},
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("sandtable_scenario", "the scenario file that `sandtable_cluster` serves")


def pytest_configure(config: pytest.Config) -> None:
    marker = "sandtable(scenario, **keywords): the arguments of `sandtable_cluster`'s server"
    config.addinivalue_line("markers", marker)


@pytest.fixture
def sandtable_cluster(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Cluster]:
    """A new cluster for one test, at which E2B's variables point.

    `@pytest.mark.sandtable(...)` gives the arguments of `sandtable.serve`. Without a scenario there,
    it serves the file in the option `sandtable_scenario`, or else one simulated node of 64 cores.
    """
    marker = request.node.get_closest_marker("sandtable")
    arguments, keywords = (marker.args, dict(marker.kwargs)) if marker else ((), {})
    if not arguments:
        named, config = request.config.getini("sandtable_scenario"), request.config
        folder = config.inipath.parent if config.inipath else config.rootpath
        keywords.setdefault("scenario", folder / named if named else DEFAULT)
    with serve(*arguments, **keywords) as cluster:
        for name, value in cluster.env.items():
            monkeypatch.setenv(name, value)
        yield cluster
