"""The example of continuous batching, on the emulator."""

from example_server import check_server


def test_the_server_matches_fp64_with_no_compiler(cli, root, build, tmp_path):
    check_server(cli, root, build, tmp_path, "sm_90a", sizes=(10, 300), emulate="sm_90a")
