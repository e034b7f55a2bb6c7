"""What `warm` and `check` say of a cache is what its servers will find."""

import json

import pytest


@pytest.fixture
def older_compiler(build):
    return {"ATTNJIT_NVRTC": str(build / "tests/stand_ins/libstand_in_nvrtc.so")}


@pytest.fixture
def deployment(tmp_path):
    def write(**keys):
        entry = {"dtype": "fp32", "head_dim": 7}
        path = tmp_path / "deploy.json"
        path.write_text(json.dumps({"version": 1, "targets": "sm_80", "attention": entry} | keys))
        return path

    return write


def test_a_read_only_layer_does_not_undo_warming_for_an_older_driver(
    cli, start, deployment, older_compiler, tmp_path
):
    [newer] = cli("warm", deployment(cache={"dir": "base"}), "--json").json["origins"]
    if newer["least_driver"] < 13000:
        pytest.skip("every supported driver loads what NVRTC 12 makes")
    config = deployment(cache={"dir": "top", "read_only": "base"}, compile="forbid")
    assert cli("warm", config, "--json").json["origins"] == [newer]
    assert cli("warm", config, "--json", **older_compiler).json["origins"] == [
        {
            "cache_dir": str(tmp_path / "top"),
            "compiler": "NVRTC 12.3",
            "least_driver": 12000,
            "kernels": 6,
        }
    ]
    assert start({"ATTNJIT_CONFIG": config}, prepares=True, driver=12080).finish()["disk_hits"] == 6


def test_check_follows_the_policy_as_a_server_does(cli, start, deployment, older_compiler):
    config = deployment(cache={"dir": "kernels"}, compile="forbid")
    cli("warm", config, **older_compiler)
    assert "by NVRTC 12.3, for drivers from CUDA 12.0" in cli("check", config).stdout
    cli("check", ATTNJIT_CONFIG=str(config))

    cli("check", config, code=1, ATTNJIT_COMPILE="allow")
    variables = {"ATTNJIT_CONFIG": config, "ATTNJIT_COMPILE": "allow", "ATTNJIT_LOG": "info"}
    report = start(variables).finish()
    assert report["compiles"] == 1
    assert "except from another compiler, NVRTC 12.3" in report["warnings"][0]


@pytest.mark.parametrize(
    ("keys", "variables", "warning"),
    [
        ({"compile": "forbid"}, {}, "default cache"),
        ({"cache": {"read_only": "shipped"}}, {}, "default cache"),
        ({}, {"ATTNJIT_FAMILY": "simt"}, "all but the simt family"),
        ({}, {"ATTNJIT_NVRTC": "/mistyped"}, "not in /mistyped"),
    ],
)
def test_what_could_fail_only_in_the_image_is_warned_of(
    cli, deployment, older_compiler, keys, variables, warning
):
    assert cli("warm", deployment(), "--json", **older_compiler).json["warnings"] == []
    for verb in ("warm", "check"):
        assert warning in cli(verb, deployment(**keys), **older_compiler | variables).stdout


def test_paths_that_cannot_be_meant_are_refused(cli, deployment, tmp_path):
    assert "it is empty" in cli("warm", deployment(), "--cache-dir", "", code=2).stderr
    assert "warm --model" in cli("warm", tmp_path, code=2).stderr
    assert "no shell" in cli("warm", deployment(cache={"dir": "$HOME/k"}), code=2).stderr
    for variable in ("ATTNJIT_CACHE_DIR", "ATTNJIT_RECORD"):
        error = cli("warm", deployment(), "--json", code=2, **{variable: "~/k"}).json["error"]
        assert error["field"] == variable
