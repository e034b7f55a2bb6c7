"""The C and C++ examples, as one program on the library and the stand-in driver."""

import os
import re
import subprocess

import pytest
from pages import ROOT, blocks, each

# The names that an example may take for granted. Its own declarations hide them.
CPP_PRELUDE = """
#include <iostream>
#include <map>
#include <attnjit/attnjit.hpp>
#include "stand_ins/driver.hpp"

attnjit::Tensor on_gpu(std::initializer_list<std::int64_t> shape,
                       attnjit::DType dtype = attnjit::DType::bf16) {
  return {stand_in::allocate(0), dtype, shape};
}

void* const stream = nullptr;
const int rank = 0, batch = 2, length = 256, heads = 4;
const void* const q_data = stand_in::allocate(0);
attnjit::Tensor dense() { return on_gpu({batch, length, heads, 128}); }
const auto q = dense(), k = dense(), v = dense(), out = dense();
const auto d_q = dense(), d_k = dense(), d_v = dense(), d_out = dense();
const auto lse = on_gpu({batch, heads, length}, attnjit::DType::fp32);
const auto k_pool = on_gpu({64, 16, heads, 128}), v_pool = on_gpu({64, 16, heads, 128});
const auto table = on_gpu({batch, 32}, attnjit::DType::int32);
const auto starts = on_gpu({batch + 1}, attnjit::DType::int32);
const auto lengths = on_gpu({batch}, attnjit::DType::int32);
const auto packed_q = on_gpu({batch, heads, 128}), packed_out = on_gpu({batch, heads, 128});
extern "C" attnjit_tensor new_tensor() { return dense().to_c(); }

std::map<std::string, void (*)(const attnjit::Runtime&)> examples;

int main(int, char** argv) {
  try {
    examples.at(argv[1])(attnjit::Runtime());
  } catch (const attnjit::Error& error) {
    std::cerr << error.what() << '\\n';
    return 1;
  }
  std::cout << stand_in::modules_loaded() << ' ' << stand_in::launches().size();
}
"""
C_PRELUDE = """
#include <stdio.h>
#include <attnjit/attnjit.h>

attnjit_tensor new_tensor(void);
#define NAMES void* stream = NULL; \\
  attnjit_tensor q = new_tensor(), k = new_tensor(), v = new_tensor(), out = new_tensor();
"""
SEVEN_HEADS_ON_TWO = """
runtime.forward({.q = on_gpu({1, 8, 7, 64}), .k = on_gpu({1, 8, 2, 64}),
                 .v = on_gpu({1, 8, 2, 64}), .out = on_gpu({1, 8, 7, 64})});
"""
INCLUDE = re.compile(r"^#include.*", re.M)


def includes(text):
    return "".join(f"{line}\n" for line in INCLUDE.findall(text))


def body(block):
    """The compiler's errors then name the page and its line."""
    page, line = block.place.split(":")
    return f'{{\n#line {int(line) + 1} "{page}"\n{INCLUDE.sub("", block.text)}}}'


def registered(name, statements):
    function = f"[]([[maybe_unused]] const attnjit::Runtime& runtime) {{ {statements} }}"
    return f'examples["{name}"] = {function};\n'


@pytest.fixture(scope="module")
def built():
    return []


@pytest.fixture
def program(built, build, tmp_path):
    """It is built once, for all tests."""
    if built:
        return built[0]
    c, cpp, entries = C_PRELUDE, CPP_PRELUDE, registered("seven heads", SEVEN_HEADS_ON_TWO)
    for index, block in enumerate(blocks("c")):
        c += f"{includes(block.text)}void in_c_{index}(void) {{ NAMES {body(block)} }}\n"
        cpp += f'extern "C" void in_c_{index}();\n'
        entries += registered(block.place, f"in_c_{index}();")
    for block in blocks("cpp"):
        cpp += includes(block.text)
        entries += registered(block.place, body(block))
    (tmp_path / "c.c").write_text(c)
    (tmp_path / "cpp.cpp").write_text(f"{cpp}const bool all = [] {{\n{entries}return true; }}();\n")

    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{ROOT}/include"]
    libraries = [build / "libattnjit.so", build / "tests/stand_ins/libcuda.so"]
    # An RPATH, unlike a RUNPATH, comes before an LD_LIBRARY_PATH that leads to the real driver.
    links = [*libraries, *(f"-Wl,--disable-new-dtags,-rpath,{path.parent}" for path in libraries)]
    sources = [f"-I{ROOT}/tests", f"-I{ROOT}/src", "cpp.cpp", "c.o"]
    for command in (
        [os.environ.get("CC", "cc"), "-std=c99", *flags, "-c", "c.c"],
        [os.environ.get("CXX", "c++"), "-std=c++20", *flags, *sources, *links],
    ):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
    built.append(tmp_path / "a.out")
    return built[0]


def assert_reaches_the_driver(reader, program, block):
    kernels = reader.json("warm", "deploy.json")["kernels"]
    output = reader.run(program, block.place, ATTNJIT_BACKEND="cuda").stdout
    assert re.fullmatch(r"\d+ \d+", output), output
    loaded, launched = map(int, output.split())
    assert loaded == kernels if ".prepare(" in block.text else launched > 0


@each("cpp")
def test_cpp(reader, program, block):
    assert_reaches_the_driver(reader, program, block)


@each("c")
def test_c(reader, program, block):
    assert_reaches_the_driver(reader, program, block)


@each("", "KV heads that divides")
def test_the_error_of_a_call(reader, program, block):
    assert reader.run(program, "seven heads", code=1).stderr == block.text
