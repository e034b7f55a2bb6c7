"""The templates keep to their layers, and kernels/traits.hpp explains every trait."""

import re

import pytest

# What each folder of templates/ may include, beside itself.
BELOW = {
    "core": [],
    "abi": ["core"],
    "arch": ["core", "abi"],
    "attention": ["core", "abi"],
    "kernels": ["core", "abi", "arch", "attention"],
}
FAMILIES = ["hopper", "warp", "simt"]


@pytest.fixture
def sources(root):
    folder = root / "templates"
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.hpp")}


def includes(text):
    return re.findall(r'^#include ["<](.*)[">]', text, re.MULTILINE)


def traits(text):
    return set(re.findall(r"\bTraits::(\w+)", text))


def family(header):
    return next((name for name in FAMILIES if header.startswith(f"kernels/{name}/")), None)


def test_a_header_includes_only_its_own_layer_and_those_below(sources):
    for header, text in sources.items():
        layer = header.split("/")[0]
        for included in includes(text):
            assert included.split("/")[0] in [layer, *BELOW[layer]], f"{header} has {included}"
            assert family(included) in (None, family(header)), f"{header} has {included}"


def test_no_header_of_attention_serves_only_one_family(sources):
    def reached(header):
        return {header}.union(*map(reached, includes(sources[header])))

    users = {header: set() for header in sources if header.startswith("attention/")}
    for kernel in sources:
        if owner := "common" if kernel.startswith("kernels/common/") else family(kernel):
            for header in reached(kernel) & users.keys():
                users[header].add(owner)
    assert users
    assert [header for header, owners in users.items() if len(owners) < 2] == []


@pytest.fixture
def options(root):
    """The traits that a row of the option table sets, and so explains."""
    return set(re.findall(r'SpecFlag\(\s*"(\w+)"', (root / "src/options/table.py").read_text()))


def test_attention_reads_no_trait_of_one_family(sources, options):
    shared = options | traits(sources["kernels/traits.hpp"].split("concept HopperForwardTraits")[0])
    for header, text in sources.items():
        if header.startswith("attention/"):
            assert traits(text) <= shared, header


def test_every_trait_is_explained(sources, options):
    explained = options | traits(sources["kernels/traits.hpp"])
    for header, text in sources.items():
        assert traits(text) <= explained, header
