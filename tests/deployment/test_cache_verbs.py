"""`attnjit cache`, and the size limit."""

import json
import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def instant_compiler(build, monkeypatch):
    monkeypatch.setenv("ATTNJIT_NVRTC", str(build / "tests/stand_ins/libstand_in_nvrtc.so"))


@pytest.fixture
def deployment(tmp_path):
    """Three kernels, and one more for each head dim."""

    def write(dims, **cache):
        entry = {"dtype": "fp32", "head_dim": dims}
        path = tmp_path / "deploy.json"
        path.write_text(
            json.dumps({"version": 1, "targets": "sm_80", "attention": entry, "cache": cache})
        )
        return path

    return write


def listed(cli, *flags):
    return cli("cache", "list", *flags, "--json").json["entries"]


def test_list_describes_the_entries_of_every_layer(cli, deployment, tmp_path):
    cli("warm", deployment(7, dir="lower"))
    config = deployment([7, 9], dir="upper", read_only="lower")
    assert cli("warm", config, "--json").json["compiled"] == 1
    entries = listed(cli, "--config", config)
    [own] = [entry for entry in entries if not entry["read_only"]]
    assert len(entries) == 7
    assert "_d9_" in own["name"]
    assert (own["target"], own["compiler"], own["state"]) == ("sm_80", "NVRTC 12.3", "whole")
    assert own["bytes"] == Path(own["path"]).stat().st_size
    doctor = cli("doctor", "--json", code=None).json
    assert (own["version"], own["sources"]) == (doctor["version"], doctor["sources"])
    assert own["name"] in cli("cache", "list", "--config", config).stdout

    assert cli("cache", "clear", "--config", config, "--json").json["removed"] == 1
    assert len(list(tmp_path.glob("lower/*/*"))) == 6


def test_verify_finds_what_prune_removes(cli, deployment, cache):
    cli("warm", deployment(7))
    damaged = Path(listed(cli)[0]["path"])
    damaged.write_text("")
    (cache / "notes.txt").write_text("mine")
    assert f"{damaged} is damaged" in cli("cache", "verify", code=1).stdout
    report = cli("cache", "prune", "--json").json
    assert (report["removed"], report["kept"]) == (1, 5)
    cli("cache", "verify")
    cli("cache", "clear")
    assert [path.name for path in cache.iterdir()] == ["notes.txt"]


@pytest.mark.usefixtures("cache")
def test_prune_keeps_what_was_used_last(cli, start, deployment):
    cli("warm", deployment([7, 9, 11]))
    for age, entry in enumerate(listed(cli)):
        os.utime(entry["path"], (0, 1000 + age))
    cli("check", deployment([7, 9, 11]))
    start(layers=[{"head_dim": 9}]).finish()
    [used] = [entry for entry in listed(cli) if not entry["last_used"].startswith("1970")]
    cli("cache", "prune", "--max-size", used["bytes"])
    assert listed(cli) == [used]
    assert "_d9_" in used["name"]


@pytest.mark.usefixtures("cache")
def test_warm_evicts_older_kernels_and_fails_if_its_own_do_not_fit(cli, deployment):
    cli("warm", deployment([4, 5, 6]))
    for entry in listed(cli):
        os.utime(entry["path"], (0, 1000))
    size = sum(entry["bytes"] for entry in listed(cli))
    cli("warm", deployment([3, 7, 9], max_size=size))
    assert len(listed(cli)) == 8
    cli("check", deployment([3, 7, 9]))
    assert (
        "raise cache.max_size"
        in cli("warm", deployment([1, 2, 3, 4], max_size=size), code=1).stdout
    )


@pytest.mark.usefixtures("cache")
def test_warm_does_not_evict_the_old_kernels_that_it_has_yet_to_reach(cli, deployment):
    cli("warm", deployment([5, 9]))
    for entry in listed(cli):
        os.utime(entry["path"], (0, 1000 if "_d9_" in entry["name"] else 2000))
    size = sum(entry["bytes"] for entry in listed(cli))
    assert cli("warm", deployment([7, 9], max_size=size), "-j1", "--json").json["compiled"] == 1


def test_a_cache_that_is_not_there_is_empty_and_stays_away(cli, cache):
    assert listed(cli) == []
    assert cli("cache", "clear", "--json").json["removed"] == 0
    assert not cache.exists()


def test_verify_fails_on_a_cache_that_was_never_copied(cli, deployment, tmp_path):
    cli("cache", "verify")
    config = deployment(7, dir="upper", read_only="lower")
    for path in (tmp_path / "typo", config):
        assert "is not a folder" in cli("cache", "verify", "--cache-dir", path, code=1).stdout
    [bad] = cli("cache", "verify", "--config", config, "--json", code=1).json["bad"]
    assert bad["path"] == str(tmp_path / "lower")
    (tmp_path / "lower").mkdir()
    cli("cache", "verify", "--config", config)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "subcommand"),
        (["clear", "--cache-dir", ""], "empty"),
        (["prune", "--max-size", "lots"], '--max-size is "lots"'),
    ],
)
def test_bad_usage_exits_2(cli, args, message):
    assert message in cli("cache", *args, code=2).stderr
