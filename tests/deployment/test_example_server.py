"""The example of continuous batching, on the emulator."""

import pytest
from example_server import check_server

pytestmark = pytest.mark.full  # The emulator must compile all of the deployment's kernels.


def test_the_server_matches_fp64_with_no_compiler(cli, root, build, tmp_path):
    check_server(cli, root, build, tmp_path, "sm_90a", sizes=(10, 300), emulate="sm_90a")
