"""The cache under real processes and the real NVRTC. Only the driver is a stand-in."""

import contextlib
import errno
import fcntl
import json
import os
import random
import re
import resource
import shutil
import signal
import tempfile
import time
from pathlib import Path

import pytest

LAYERS = [{"head_dim": dim} for dim in (3, 5, 7, 9)]


@pytest.fixture
def fault(build, cache):
    """The variables that make the cache's file system misbehave; see stand_ins/file_system.cpp."""
    library = build / "tests/stand_ins/libstand_in_file_system.so"
    return lambda kind, number: {
        "LD_PRELOAD": str(library),
        "FAULT_UNDER": str(cache),
        "FAULT": f"{kind}:{number}",
    }


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.full), "instant"])
def compiler(request, build, monkeypatch):
    """With the instant stand-in, far more of the time goes to the cache's own steps."""
    if request.param == "instant":
        monkeypatch.setenv("ATTNJIT_NVRTC", str(build / "tests/stand_ins/libstand_in_nvrtc.so"))
    return request.param


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "deploy.json"
    entry = {"dtype": "fp32", "head_dim": 7}
    path.write_text(json.dumps({"version": 1, "targets": "sm_80", "attention": entry}))
    return path


def files(cache):
    return sorted(path for path in cache.rglob("*") if not path.is_dir())


def assert_no_litter(cache, entries):
    assert [path.suffix for path in files(cache)] == [".kernel"] * entries
    assert len(list(cache.iterdir())) == entries


def test_sixteen_processes_compile_each_kernel_once(start, cache, cli):
    orders = [random.Random(seed).sample(LAYERS, len(LAYERS)) for seed in range(16)]
    ranks = [start(layers=layers, waits=True) for layers in orders]
    for rank in ranks:
        rank.release()
    reports = [rank.finish() for rank in ranks]
    assert sum(report["compiles"] for report in reports) == len(LAYERS)
    assert all(report["compiles"] + report["disk_hits"] == len(LAYERS) for report in reports)
    assert not any(report["warnings"] for report in reports)
    assert_no_litter(cache, len(LAYERS))
    cli("cache", "verify")


@pytest.mark.full
def test_a_kill_before_any_step_leaves_nothing_partial(start, cache, cli, fault):
    left_behind = set()
    for step in range(1, 30):
        shutil.rmtree(cache, ignore_errors=True)
        if start(fault("kill", step)).process.wait() == 0:
            break
        left_behind |= {path.suffix for path in files(cache)}
        whole = cli("cache", "verify", "--json").json["entries"] if cache.exists() else 0
        report = start().finish()
        assert (report["compiles"], report["warnings"]) == (1 - whole, [])
        assert not list(cache.rglob("*.tmp"))
        cli("cache", "prune")
        assert_no_litter(cache, 1)
    assert left_behind == {".lock", ".tmp", ".kernel"}


def test_a_waiting_process_takes_over_from_a_killed_one(start, cache, fault):
    owner = start(fault("slow", 500))
    while not list(cache.glob("*/*.tmp")):
        assert owner.process.poll() is None
        time.sleep(0.01)
    owner.process.send_signal(signal.SIGSTOP)
    waiter = start()
    time.sleep(1)
    assert waiter.process.poll() is None
    owner.process.kill()
    report = waiter.finish()
    assert (report["compiles"], report["warnings"]) == (1, [])
    assert_no_litter(cache, 1)


def test_200_kills_among_16_processes_leave_no_bad_entry(start, cache, cli, fault, compiler):
    chance = random.Random(2)

    def launch():
        return start(fault("slow", 10), layers=chance.sample(LAYERS[:2], 2))

    ranks = [launch() for _ in range(16)]
    kills = 0
    while kills < 200:
        time.sleep(chance.uniform(0, 0.15 if compiler == "real" else 0.02))
        victim = chance.randrange(16)
        ranks[victim].process.kill()
        code = ranks[victim].process.wait()
        assert code in (0, -signal.SIGKILL)
        ranks[victim].finish(code)
        kills += code != 0
        cli("cache", "verify")
        for entry in cache.glob("*/*.kernel"):  # So that there is always something to compile.
            entry.unlink()
        ranks[victim] = launch()
    for rank in ranks:
        assert rank.finish()["cache_errors"] == 0
    start(layers=LAYERS[:2]).finish()
    assert cli("cache", "prune", "--json").json["removed"] == 0
    assert_no_litter(cache, 2)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_a_damaged_entry_is_rebuilt_once_and_never_loaded(start, cache, cli):
    clean = start().finish()["cubins"]
    [entry] = files(cache)
    whole = entry.read_bytes()
    assert len(clean) == 1
    for damaged in (b"", whole[: len(whole) // 2], flipped(whole, 70), flipped(whole, 2000)):
        entry.write_bytes(damaged)
        assert cli("cache", "verify", "--json", code=1).json["bad"][0]["path"] == str(entry)
        assert f"{entry} is damaged" in start({"ATTNJIT_COMPILE": "forbid"}).finish(1)
        reports = [rank.finish() for rank in [start() for _ in range(3)]]
        assert sum(report["compiles"] for report in reports) == 1
        assert all(report["cubins"] == clean for report in reports)


def patched_copy(original, folder, old, new):
    """Of the same name, size and time."""
    folder.mkdir(exist_ok=True)
    data = original.read_bytes()
    assert old in data
    assert len(old) == len(new)
    (folder / original.name).write_bytes(data.replace(old, new, 1))
    shutil.copystat(original, folder / original.name)
    return folder / original.name


@pytest.mark.parametrize(
    ("old", "new", "compiles"),
    [
        (b"#pragma once", b"#pragma once", 0),
        (None, b"0" * 64, 1),
        (b"-std=c++20", b"-std=c++17", None),
    ],
    ids=["only the place", "the templates", "an option"],
)
def test_a_change_in_the_library_is_a_miss(start, cache, build, tmp_path, old, new, compiles):
    if old is None:  # The digest that the build took of them.
        old = re.findall(rb'"(\w{64})"', (build / "embedded_templates.cpp").read_bytes())[-1]
    start().finish()
    copy = patched_copy(build / "libattnjit.so.0", tmp_path / "lib", old, new)
    if compiles is None:  # The templates do not compile as C++17, so only look.
        assert "not in the cache" in start(
            {"LD_PRELOAD": copy, "ATTNJIT_COMPILE": "forbid"}
        ).finish(1)
    else:
        assert start({"LD_PRELOAD": copy}).finish()["compiles"] == compiles
        assert len(files(cache)) == 1 + compiles


def test_another_build_of_nvrtc_misses_only_in_the_writable_layer(start, cache, cli, tmp_path):
    start().finish()
    nvrtc = Path(cli("doctor", "--json").json["compiler"]["path"])
    with nvrtc.open("rb") as file:
        head = file.read(4096)
    build_id = head[head.index(b"\x03\0\0\0GNU\0") + 8 :][:20]
    rebuilt = {"ATTNJIT_NVRTC": patched_copy(nvrtc, tmp_path / "nvrtc", build_id, build_id[::-1])}
    for builtins in nvrtc.parent.glob("libnvrtc-builtins.so*"):
        (tmp_path / "nvrtc" / builtins.name).symlink_to(builtins)

    layered = tmp_path / "layered.json"
    layered.write_text(json.dumps({"version": 1, "cache": {"read_only": "cache"}}))
    over = {"ATTNJIT_CONFIG": layered, "ATTNJIT_CACHE_DIR": tmp_path / "upper"}
    assert start(rebuilt | over).finish()["compiles"] == 0
    assert start(rebuilt).finish()["compiles"] == 1
    assert len(files(cache)) == 2
    rebuilt["ATTNJIT_NVRTC"].unlink()


def assert_served_from_memory(report, error):
    assert report["compiles"] == 2
    assert report["launches"] == 8
    [warning] = report["warnings"]
    assert os.strerror(error) in warning


@pytest.mark.parametrize(
    ("step", "error"),
    [
        ("write", errno.ENOSPC),
        ("create", errno.ENOSPC),
        ("mkdir", errno.ENOSPC),
        ("rename", errno.EBUSY),
        ("read", errno.ESTALE),
        ("lock", errno.ENOLCK),
    ],
)
def test_a_failing_file_system_fails_warm_but_no_call(
    start, cache, cli, config, fault, step, error
):
    if step == "read":
        start(layers=LAYERS[1:3]).finish()
    assert_served_from_memory(start(fault(step, error), layers=LAYERS[1:3]).finish(), error)
    if step == "lock":
        cli("cache", "clear")
    assert os.strerror(error) in cli("warm", config, code=1, **fault(step, error)).stdout
    if cache.exists():
        assert_no_litter(cache, cli("cache", "verify", "--json").json["entries"])


@pytest.mark.parametrize("limit", ["size=4k", "nr_inodes=2"])
def test_a_disk_that_is_really_full(start, cache, with_mount, limit):
    cache.mkdir()
    prefix = with_mount("-t tmpfs -o", limit, "tmpfs", cache)
    if prefix is None:
        pytest.skip("no mounts here")
    assert_served_from_memory(start(prefix=prefix, layers=LAYERS[:2]).finish(), errno.ENOSPC)


def test_a_closed_standard_error_is_given_to_no_file(start, fault):
    closed = {"preexec_fn": lambda: os.close(2)}
    owner = start(fault("slow", 100) | {"ATTNJIT_LOG": "info"}, popen=closed)
    seen = set()
    while owner.process.poll() is None:
        with contextlib.suppress(OSError):
            seen.add(str(Path(f"/proc/{owner.process.pid}/fd/2").readlink()))
        time.sleep(0.01)
    assert owner.finish()["cache_errors"] == 0
    assert "/" in seen
    assert not any(path.endswith((".lock", ".tmp")) for path in seen)


def test_a_stopped_holder_of_many_locks_is_waited_for_once(start, cache):
    start(layers=LAYERS).finish()
    with contextlib.ExitStack() as held:
        for entry in files(cache):
            entry.unlink()
            fcntl.lockf(held.enter_context(Path(f"{entry}.lock").open("w")), fcntl.LOCK_EX)
        warnings = start(layers=LAYERS).finish()["warnings"]
    waits = [int(re.search(r"gave up after (\d+) s", line)[1]) for line in warnings]
    assert len(waits) == len(LAYERS)
    assert sum(waits) <= 20


@pytest.mark.usefixtures("cache")
def test_a_limit_on_file_size_kills_nothing(start):
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
    assert_served_from_memory(start(popen=limit, layers=LAYERS[:2]).finish(), errno.EFBIG)


@pytest.mark.parametrize("home", [None, "", "/"])
def test_a_process_with_no_home_works(start, monkeypatch, tmp_path, home):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    variables = {"TMPDIR": tmp_path} | ({} if home is None else {"HOME": home})
    report = start(variables, popen={"cwd": tmp_path}).finish()
    assert report["compiles"] == 1
    assert ["ATTNJIT_CACHE_DIR" in warning for warning in report["warnings"]] == [True]
    assert not list(tmp_path.iterdir())


def test_an_unknown_uid_reads_a_cache_that_root_warmed(start, build, snapshot, monkeypatch):
    if os.getuid() != 0 or not all(path.stat().st_mode & 1 for path in build.resolve().parents):
        pytest.skip("it takes root, and a build that others can reach")
    monkeypatch.delenv("XDG_CACHE_HOME")
    stranger = {"user": 54321, "group": 54321, "extra_groups": []}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        variables = {"ATTNJIT_CACHE_DIR": folder / "kernels", "HOME": "/nonexistent"}
        start(variables, popen={"umask": 0o022}).finish()
        before = snapshot(folder)
        report = start(variables, popen=stranger).finish()
        assert (report["disk_hits"], report["warnings"]) == (1, [])
        assert start(variables, popen=stranger, layers=LAYERS[:1]).finish()["compiles"] == 1
        assert start({"HOME": "/nonexistent"}, popen=stranger).finish()["compiles"] == 1
        assert snapshot(folder) == before
        folder.chmod(0o700)
        forbidden = start(variables | {"ATTNJIT_COMPILE": "forbid"}, popen=stranger).finish(1)
        assert "Permission denied" in forbidden


def test_read_only_hits_write_nothing(start, cache, tmp_path, snapshot):
    start().finish()
    layered = tmp_path / "layered.json"
    layered.write_text(json.dumps({"version": 1, "cache": {"read_only": "cache"}}))
    before = snapshot(tmp_path)
    for variables in (
        {"ATTNJIT_CONFIG": layered, "ATTNJIT_CACHE_DIR": tmp_path / "upper"},
        {"ATTNJIT_COMPILE": "forbid"},
    ):
        assert start(variables).finish()["disk_hits"] == 1
    assert snapshot(tmp_path) == before

    for path in [cache, *cache.rglob("*")]:
        path.chmod(0o555)
    before = snapshot(tmp_path)
    assert start().finish()["disk_hits"] == 1
    assert snapshot(tmp_path) == before


def test_prune_and_clear_fail_nobody(start, cache, cli, compiler):
    layers = LAYERS[:3] if compiler == "real" else [{"head_dim": dim} for dim in range(1, 298, 2)]
    small = {"ATTNJIT_CACHE_MAX_SIZE": "20kB"}
    cache.mkdir(0o700, exist_ok=True)  # The first sweep may come before any rank has made it.
    ranks = [start(small if index == 0 else {}, layers=layers) for index in range(4)]
    sweeps = 0
    while sweeps == 0 or any(rank.process.poll() is None for rank in ranks):
        for verb in (["clear"], ["verify"], ["prune", "--max-size", 1], ["list"]):
            cli("cache", *verb)
        sweeps += 1
    for rank in ranks:
        report = rank.finish()
        assert (report["launches"], report["warnings"]) == (4 * len(layers), [])
    cli("cache", "clear")
    assert_no_litter(cache, 0)
