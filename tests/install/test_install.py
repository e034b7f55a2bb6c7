"""What `cmake --install` gives, used from outside the checkout."""

import re
import shutil
import subprocess

import pytest


def output(*command):
    return subprocess.check_output(command, text=True)


@pytest.fixture
def prefix(build, tmp_path):
    output("cmake", "--install", build, "--prefix", tmp_path / "staged")
    return (tmp_path / "staged").rename(tmp_path / "moved")


def test_a_consumer_builds_in_cpp_and_c(root, prefix, tmp_path):
    source = shutil.copytree(root / "tests/install/consumer", tmp_path / "consumer")
    built = tmp_path / "built"
    output("cmake", "-S", source, "-B", built, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", built)
    assert output(built / "from_cpp").startswith("hopper\nq.data is null")
    remedy = "pass a tensor with a dtype and a shape"
    assert output(built / "from_c") == f"q is missing: {remedy}\n{remedy}\n"
    assert "hopper" in output(prefix / "bin/attnjit", "explain", "--target", "sm_90a")


def test_the_library_is_small_and_stands_alone(prefix):
    library = next(prefix.glob("lib*/**/libattnjit.so"))
    assert library.stat().st_size < 5_000_000
    assert not re.search("cuda|nvrtc|fmt", output("readelf", "-d", library))
    symbols = output("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    assert "attnjit_forward" in symbols
    assert all(symbol.startswith("attnjit_") for symbol in symbols)
