"""The example of continuous batching, on a GPU."""

import pytest
from example_server import check_server


def test_the_server_matches_fp64_with_no_compiler(cli, root, build, tmp_path):
    gpus = cli("doctor", "--json").json["gpus"]
    if not gpus or not gpus[0]["target"].startswith("sm_") or gpus[0]["target"].startswith("sm_7"):
        pytest.skip("no NVIDIA GPU with bf16")
    check_server(cli, root, build, tmp_path, gpus[0]["target"])
