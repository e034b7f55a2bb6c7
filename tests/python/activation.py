"""What the tests of activate() share."""

from collections import Counter
from functools import partial

import pytest

import attnjit
from attnjit import _abi


@pytest.fixture
def launches(monkeypatch):
    """Counts the forward and the backward calls that the library has run.

    Tests cannot afford calls of the size from which activate() takes them, so here it takes all,
    and the masked ones of narrow heads too.
    """
    monkeypatch.setattr("attnjit.integrations.pytorch.rule.LEAST_FLOPS", 0)
    monkeypatch.setattr("attnjit.integrations.pytorch.rule.SLOW_MASKED_GRADIENTS", 0)
    counts = Counter()

    def counted(name, launch, *args):
        has_run = launch(*args)
        counts[name] += has_run
        return has_run

    for name in ("forward", "backward"):
        monkeypatch.setattr(_abi, name, partial(counted, name, getattr(_abi, name)))
    yield counts
    attnjit.deactivate()


@pytest.fixture
def reasons(monkeypatch):
    """What the package has written to the log."""
    messages = []
    monkeypatch.setattr(_abi, "warn", messages.append)
    return messages
