import json
from collections import defaultdict
from pathlib import Path

import pytest


@pytest.fixture
def read_trace():
    """The tiles of a `bench --trace --json` report, once its file is found to agree with it."""

    def read(report):
        trace = report["trace"]
        assert trace["kernel"] == report["kernel"] + "_traced"
        events = json.loads(Path(trace["file"]).read_text())["traceEvents"]
        names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
        tiles = [event for event in events if event["ph"] == "X"]
        assert len(tiles) == trace["tiles"] > 0
        assert len({name.split()[1] for name in names.values()}) <= trace["multiprocessors"]
        assert 0 <= trace["idle_share"] < 1
        ends = defaultdict(float)
        for tile in tiles:
            assert tile["ts"] >= ends[names[tile["tid"]]]
            ends[names[tile["tid"]]] = tile["ts"] + tile["dur"]
        assert max(ends.values()) == pytest.approx(trace["microseconds"], abs=0.01)
        return [tile["args"] | {"kind": tile["name"], "on": names[tile["tid"]]} for tile in tiles]

    return read
