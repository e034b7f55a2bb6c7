"""The fenced examples of README.md and docs/, as the Markdown has them."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *(```|~~~)(\S*).*\n((?s:.*?))^ *\1$", re.M)

# Shell lines that these tests leave out, by how they start.
NOT_RUN = {
    "tools/dev ": "it builds the project and runs these tests",
    "pip install ": "tests/install/test_wheel.py builds the wheel and installs it",
    "vllm serve ": "tests/engines starts vLLM with this flag",
    "sglang serve ": "tests/engines starts SGLang with this flag",
}


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str

    def commands(self):
        """The words of each line of a shell block, but for those that are not run."""
        lines = self.text.replace("\\\n", " ").splitlines()
        kept = (line for line in lines if not line.startswith(tuple(NOT_RUN)))
        return [words for line in kept if (words := shlex.split(line, comments=True))]

    def run(self, **names):
        """Runs a Python block among these names, and returns them with those that it set."""
        exec(compile(self.text, self.place, "exec"), names)
        return names


def _blocks_of(page):
    text = page.read_text()
    for found in FENCED.finditer(text):
        line = text.count("\n", 0, found.start()) + 1
        yield Block(f"{page.name}:{line}", found[2], textwrap.dedent(found[3]))


BLOCKS = [block for page in PAGES for block in _blocks_of(page)]


def blocks(language, containing=""):
    found = [block for block in BLOCKS if block.language == language and containing in block.text]
    if not found:
        raise LookupError(f"no {language or 'plain'} block contains {containing!r}")
    return found


def each(language, containing=""):
    """Runs a test on each such `block`. Only literals count as covering one."""
    found = blocks(language, containing)
    return pytest.mark.parametrize("block", found, ids=[block.place for block in found])


def needs_gpu(words):
    """Whether a command is a verb that runs kernels, on no emulator."""
    program, verb, *_ = [*(word for word in words if "=" not in word), "", ""]
    return Path(program).name == "attnjit" and verb in ("run", "merge", "bench", "tune")
