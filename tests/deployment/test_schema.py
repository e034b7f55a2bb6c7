"""Holds docs/deployment.schema.json to the parser."""

import copy
import json
import re
import subprocess

import pytest

jsonschema = pytest.importorskip("jsonschema")

BASE = {
    "version": 1,
    "cache": {},
    "attention": {"dtype": "bf16", "head_dim": 8, "mask_mod": "return true;"},
    "models": {"config": "m"},
}
SECTIONS = {None: None, "cache": "cache", "attention": "attention", "models": "model"}

# In proper spellings, or plainly wrong. Each is tried under every key.
VALUES = [
    *(None, True, 0, 1, 2.5, 65536, 65537, 2**30 + 1, -1, {}, [], [[8]], [8, 16], [True, False]),
    *(
        "",
        "~/k",
        "$HOME",
        "sm_90a",
        "sm_50",
        ["sm_80", "sm_120"],
        "2GiB",
        "1.5 GB",
        "unlimited",
        "0MB",
    ),
    *(
        "forbid",
        "bf16",
        ["fp32", "bf17"],
        "fp4",
        "int8",
        "same",
        "none",
        "prefix",
        ["paged", "dense"],
    ),
    *("return 1;", "fp32 a", "bf16 a", ["int64[:,:] a", "bool[:] b"], "uint8[:,:,:,:,:] a"),
]

# The schema judges each key alone. These need an 8-bit K, a score_mod or key_indices, which BASE
# lacks, and key_indices take no mod.
NEED_ANOTHER_KEY = [
    ("v_dtype", "int8"),
    *(
        (key, value)
        for key in (
            "block_descales",
            "fast_softmax",
            "key_indices",
            "key_blocks",
            "extra_key_indices",
        )
        for value in (True, [True, False])
    ),
    ("score_mod_derivative", "return 1;"),
]


@pytest.fixture
def schema(root):
    return json.loads((root / "docs/deployment.schema.json").read_text())


@pytest.fixture
def refusal(build, tmp_path):
    """What the parser says against a document, or None."""

    def parse(document):
        path = tmp_path / "deploy.json"
        path.write_text(json.dumps(document))
        command = [build / "attnjit", "cache", "list", "--config", path, "--cache-dir", tmp_path]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode in (0, 2), result.stderr
        return result.stderr if result.returncode == 2 else None

    return parse


def part_of(schema, section):
    return schema if section is None else schema["$defs"][SECTIONS[section]]


def changed(section, key, *value):
    document = copy.deepcopy(BASE)
    part = document if section is None else document[section]
    part.pop(key, None)
    part.update({key: value[0]} if value else {})
    return document


def choices(message):
    return re.search(r"use one of ([^(\n]*)", message)[1].strip().split(", ")


def test_the_schema_is_valid_and_takes_the_examples(schema, root):
    jsonschema.Draft202012Validator.check_schema(schema)
    examples = [path.read_text() for path in root.glob("examples/**/deploy.json")]
    examples += re.findall(r"```json\n(.*?)```", (root / "docs/deployment.md").read_text(), re.S)
    assert len(examples) >= 3
    for text in examples:
        jsonschema.validate(json.loads(text), schema)


@pytest.mark.parametrize("section", SECTIONS)
def test_both_know_the_same_keys(schema, refusal, section):
    document = changed(section, "unheard_of", 1)
    assert choices(refusal(document)) == list(part_of(schema, section)["properties"])
    assert not jsonschema.Draft202012Validator(schema).is_valid(document)


def test_both_judge_shapes_alike(schema, refusal):
    def with_shape(shape):
        document = changed("attention", "shapes", [shape])
        document["attention"] |= {"mask": "prefix", "layout": "paged"}
        return document

    keys = list(schema["$defs"]["shape"]["properties"])
    assert choices(refusal(with_shape({"unheard_of": 1}))) == keys
    validator = jsonschema.Draft202012Validator(schema)
    whole = dict.fromkeys(keys, 1)
    for key in keys:
        without = {other: 1 for other in keys if other != key}
        for shape in (without, *(whole | {key: value} for value in (1, 0, 2.5, [1], 2**30 + 1))):
            assert validator.is_valid(with_shape(shape)) == (refusal(with_shape(shape)) is None)


def test_both_know_the_same_names(schema, refusal):
    assert (
        choices(refusal(changed(None, "compile", "?"))) == schema["properties"]["compile"]["enum"]
    )
    for key in ("dtype", "mask", "layout"):
        assert choices(refusal(changed("attention", key, "?"))) == schema["$defs"][key]["enum"]


@pytest.mark.parametrize("section", SECTIONS)
def test_both_accept_the_same_values(schema, refusal, section):
    validator = jsonschema.Draft202012Validator(schema)
    disputed = []
    for key in part_of(schema, section)["properties"]:
        documents = [changed(section, key), *(changed(section, key, value) for value in VALUES)]
        disputed += [
            document
            for document in documents
            if validator.is_valid(document) != (refusal(document) is None)
        ]
    expected = NEED_ANOTHER_KEY if section == "attention" else []
    assert disputed == [changed(section, *pair) for pair in expected]
