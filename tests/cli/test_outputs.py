"""The files that a user names, and standard streams that are closed or full."""

import io
import json
import os
import resource
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest

CALL = ["--dtype", "fp16", "--batch", "1", "--heads", "1", "--head-dim", "8", "--q-len", "4"]
CALL += ["--family", "simt"]
PARTS = ["--part", "o.npy", "l.npy"]
# Each is a command that ends in the flag of an output, and how that output starts.
WRITERS = {
    "run": (["run", *CALL, "--out"], b"\x93NUMPY"),
    "merge": (["merge", *PARTS, "--out"], b"\x93NUMPY"),
    "emit": (["emit", "source", *CALL, "-o"], b"#include"),
    "trace": (["bench", *CALL, "--rounds", "1", "--trace"], b"{"),
}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("o.npy", np.ones((1, 4, 1, 8), np.float16))
    np.save("l.npy", np.ones((1, 1, 4), np.float32))


@pytest.fixture
def attnjit(build):
    """Runs on the emulator, with streams of the test's choice."""

    def run(*args, code=0, **popen):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | popen
        command = [build / "tests/emulated/emulate", "sm_80", build / "attnjit", *args]
        result = subprocess.run(command, check=False, timeout=300, **streams)
        assert result.returncode == code, result.stderr
        return result

    return run


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_stays_the_file_that_it_was(attnjit, tmp_path, writer):
    command, start = WRITERS[writer]
    old = tmp_path / "old"
    old.write_text("x" * 100_000)
    old.chmod(0o600)
    os.link("old", "hard")
    Path("soft").symlink_to("old")
    Path("dangling").symlink_to("new")
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("soft", "dangling", "pipe"):
        attnjit(*command, name)
    piped = attnjit(*command, "/dev/stdout", "--json")
    assert json.loads(piped.stderr.splitlines()[-1])
    files = [(tmp_path / name).read_bytes() for name in ("hard", "new")]
    for written in (*files, os.read(reader, 1 << 16), piped.stdout):
        assert written.startswith(start)
        assert len(written) == len(files[1])
    assert stat.S_IMODE(old.stat().st_mode) == 0o600
    os.close(reader)


def test_outputs_may_share_a_device_and_leave_it_one(attnjit):
    try:
        os.mknod("null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
        os.close(os.open("null", os.O_WRONLY))
    except PermissionError:
        pytest.skip("no device can be made here")
    attnjit("run", *CALL, "--out", "null", "--lse", "null")
    assert stat.S_ISCHR(Path("null").stat().st_mode)


def test_an_output_is_appended_to_a_redirected_standard_output(attnjit, tmp_path):
    (tmp_path / "log").write_bytes(b"before")
    with Path("log").open("ab") as log:
        attnjit("run", *CALL, "--out", "/dev/stdout", stdout=log)
    written = io.BytesIO((tmp_path / "log").read_bytes())
    assert written.read(6) == b"before"
    assert np.load(written).shape == (1, 4, 1, 8)
    assert not written.read()


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("run --out x --lse x", 2, "the same file as --out"),
        ("run --out x --scores ./here/x", 2, "the same file as --out"),
        ("run --lse x --probabilities dangling", 2, "the same file as --lse"),
        ("run --out o.npy --lse hard", 2, "the same file as --out"),
        ("run --out pipe --lse pipe", 2, "the same file as --out"),
        ("run --out /dev/stdout --lse /dev/fd/1", 2, "the same file as --out"),
        ("merge --part o.npy l.npy --out x --lse x", 2, "the same file as --out"),
        ("bench --trace recorded.json", 2, "the same file as ATTNJIT_RECORD"),
        ("run --out x --lse absent/x", 1, "--lse is absent/x"),
        ("run --out o.npy/x", 1, "Not a directory"),
        ("bench --trace here", 1, "Is a directory"),
    ],
)
def test_bad_outputs_are_refused_before_any_work(cli, tmp_path, arguments, code, words):
    Path("here").symlink_to(".")
    Path("dangling").symlink_to("x")
    os.link("o.npy", "hard")
    os.mkfifo("pipe")
    before = set(tmp_path.iterdir())
    assert words in cli(*arguments.split(), code=code, ATTNJIT_RECORD="recorded.json").stderr
    assert set(tmp_path.iterdir()) == before


def test_an_output_with_no_room_keeps_what_it_held(attnjit, tmp_path):
    (tmp_path / "old").write_text("kept")
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))}
    assert b"too large" in attnjit("emit", "source", "-o", "old", code=1, **limit).stderr
    assert (tmp_path / "old").read_text() == "kept"


def test_a_tuning_file_keeps_its_mode_and_is_never_a_stream(attnjit, tmp_path):
    entry = {"dtype": "fp32", "head_dim": 7, "shapes": {"q_len": 1, "heads": 1}}
    (tmp_path / "d.json").write_text(json.dumps({"version": 1, "attention": entry}))
    (tmp_path / "t.json").touch(0o600)
    Path("link").symlink_to("t.json")
    attnjit("tune", "d.json", "-o", "link")
    assert json.loads((tmp_path / "t.json").read_text())["choices"] == []
    assert stat.S_IMODE(Path("t.json").stat().st_mode) == 0o600
    with Path("log").open("wb") as log:
        for stdout in (log, subprocess.PIPE):
            refusal = attnjit("tune", "d.json", "-o", "/dev/stdout", code=1, stdout=stdout)
            assert b"name a regular file" in refusal.stderr


def broken(stream, how):
    """What to give subprocess.run for a stream that takes nothing."""

    def prepare():
        if how == "closed":
            os.close(stream)
        elif how == "full":
            os.dup2(os.open("/dev/full", os.O_WRONLY), stream)
        else:
            reader, writer = os.pipe()
            os.close(reader)
            os.dup2(writer, stream)

    return {"preexec_fn": prepare}


@pytest.mark.parametrize("how", ["closed", "full", "without a reader"])
def test_a_broken_stream_changes_no_result(build, tmp_path, monkeypatch, how):
    monkeypatch.setenv("ATTNJIT_NVRTC", str(build / "tests/stand_ins/libstand_in_nvrtc.so"))
    monkeypatch.setenv("ATTNJIT_LOG", "info")
    deployment = {"version": 1, "targets": "sm_80", "attention": {"dtype": "fp32", "head_dim": 7}}
    (tmp_path / "d.json").write_text(json.dumps(deployment))

    def outcome(*args, stream=2):
        command = [build / "attnjit", *args, "--json"]
        result = subprocess.run(command, capture_output=True, check=False, **broken(stream, how))
        return result.returncode, json.loads(result.stdout or "{}")

    code, report = outcome("check", "d.json")
    assert (code, report["cached"]) == (1, 0)
    code, report = outcome("warm", "d.json")
    assert (code, report["compiled"]) == (0, report["kernels"])
    assert outcome("check", "d.json")[0] == 0
    code, report = outcome("warm", "absent.json")
    assert (code, report["error"]["field"]) == (2, "absent.json")
    # A report that is lost is a failure, and a refusal stays one.
    assert outcome("check", "d.json", stream=1)[0] == 1
    assert outcome("check", "absent.json", stream=1)[0] == 2
