import contextlib
import json
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "python"))

from gpu_fixtures import gpu, hardware, shared_kernels  # noqa: F401


@pytest.fixture
def entry_covers(cli, tmp_path):
    """Checks that a model entry with these `keys` has the kernels of all calls within it."""
    import attnjit

    @contextlib.contextmanager
    def check(caller, config, **keys):
        recording = tmp_path / "recorded.json"
        attnjit.configure(record=recording)
        try:
            yield
        finally:
            attnjit.configure()
        (tmp_path / "config.json").write_text(json.dumps(config | {"dtype": "bfloat16"}))
        entry = {"config": "config.json", "caller": caller, **keys}
        deployment = tmp_path / "deploy.json"
        deployment.write_text(json.dumps({"version": 1, "models": [entry]}))
        covered = cli("check", deployment, "--target", "sm_89", "--json", code=1).json["attention"]
        calls = cli("check", recording, "--json", code=None).json["attention"]
        assert calls
        assert [call for call in calls if call not in covered] == []

    return check
