"""The examples of the Markdown pages, as far as they go without a GPU."""

import ast
import inspect
import json
import os
import re
import sys
from pathlib import Path

import pytest
from pages import BLOCKS, PAGES, blocks, each, needs_gpu

import attnjit
from attnjit import _options

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "ATTNJIT_BACKEND": "cuda"}


def test_every_block_has_a_test():
    covered = set()
    for file in Path(__file__).parent.glob("test_*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "each":
                covered.update(blocks(*map(ast.literal_eval, node.args)))
    assert [block.place for block in BLOCKS if block not in covered] == []
    fences = sum(len(re.findall(r"```+|~~~+", page.read_text())) for page in PAGES)
    assert fences == 2 * len(BLOCKS), "a fence is open, or of a form that is not read"


@each("sh")
def test_shell_lines_succeed_or_lack_only_a_gpu(reader, block):
    if not block.commands():
        pytest.skip(f"{block.place} has only lines of NOT_RUN")
    for words in block.commands():
        if needs_gpu(words):
            error = reader.enter(words, code=1, **NO_GPU).stderr
            assert re.search("libcuda|cuInit", error), words
        else:
            reader.enter(words)


@each("json", '"attention": [')
def test_a_deployment_warms_and_then_checks(reader, block):
    assert_warms(reader, block)


@each("json", '"caller"')
def test_an_engines_deployment_warms_and_then_checks(reader, block):
    assert_warms(reader, block)


def assert_warms(reader, block):
    (reader.folder / "shown.json").write_text(block.text)
    job = ["shown.json", "--target", "sm_90a"]
    warmed = reader.json("warm", *job)
    assert reader.json("check", *job)["cached"] == warmed["kernels"] > 0


@each("json", '"choices"')
def test_a_tuning_file_is_followed(reader, block):
    (reader.folder / "shown.json").write_text(block.text)
    (choice,) = json.loads(block.text)["choices"]
    call = choice["attention"] | choice["shape"] | {"target": choice["target"]}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in call.items()]
    assert reader.json("explain", *flags, ATTNJIT_TUNING="shown.json")["plan"] == choice["plan"]


def test_python_calls_fit_the_signatures():
    checked = 0
    for block in blocks("python"):
        for node in ast.walk(ast.parse(block.text, block.place)):
            name = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if name.startswith("attnjit.") or name in attnjit.__all__:
                function = getattr(attnjit, name.removeprefix("attnjit."))
                keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
                bound = inspect.signature(function).bind(*node.args, **keywords)
                _options.known(bound.arguments.get("extras", {}))
                checked += 1
    assert checked >= len(blocks("python"))


@each("python", "attnjit.prepare(")
def test_python_prepares_a_deployment(reader, build, block):
    kernels = reader.json("warm", "deploy.json")["kernels"]
    program = f"import attnjit\nrank = 0\n{block.text}print(attnjit.stats()['disk_hits'])"
    libraries = f"{build}/tests/stand_ins:{os.environ.get('LD_LIBRARY_PATH', '')}"
    paths = {"LD_LIBRARY_PATH": libraries, "PYTHONPATH": build / "python"}
    assert int(reader.run(sys.executable, "-c", program, **paths).stdout) == kernels


def assert_shows(block, output):
    """An ellipsis stands for anything."""
    assert re.search(".*".join(map(re.escape, block.text.strip().split("…"))), output), output


@each("", "is an unknown key")
def test_the_error_of_a_misspelled_key(reader, block):
    text = '{\n"version": 1,\n"attention": [\n{"dtpye": "bf16", "head_dim": 64}]}'
    (reader.folder / "deploy.json").write_text(text)
    assert_shows(block, reader.run("attnjit", "warm", "deploy.json", code=2).stderr)


@each("", "score_mod is wrong")
def test_the_error_of_a_wrong_mod(reader, block):
    command = "attnjit", "emit", "ptx", "--target", "sm_90a", "--score-mod", "\nreturn scor;"
    assert_shows(block, reader.run(*command, code=1, instant=False).stderr)


@each("", "attnjit kernel 2")
def test_the_header_of_a_cache_entry(reader, block):
    reader.json("warm", "deploy.json")
    entry = next(reader.folder.glob("kernels/*/*.kernel")).read_bytes()
    first, checksum, fields = entry.split(b"\n")[:3]
    shown = block.text.splitlines()
    assert first.decode() == shown[0]
    assert re.fullmatch(rb"[0-9a-f]{32}", checksum)
    assert list(json.loads(fields)) == list(json.loads(shown[2]))
