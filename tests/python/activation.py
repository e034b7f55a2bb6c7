"""What the tests of activate() share."""

from collections import Counter

import pytest

import attnjit
from attnjit import _abi


@pytest.fixture
def launches(monkeypatch):
    """Counts the forward and the backward calls that the library has run.

    Tests cannot afford calls of the size from which activate() takes them, so here it takes all.
    """
    monkeypatch.setattr("attnjit.integrations.pytorch.rule.LEAST_FLOPS", 0)
    counts, forward, launch = Counter(), _abi.forward, _abi.launch

    def counted_forward(*args):
        has_run = forward(*args)
        counts["forward"] += has_run
        return has_run

    def counted_launch(function, *args):
        launch(function, *args)
        counts[function.removeprefix("attnjit_")] += 1

    monkeypatch.setattr(_abi, "forward", counted_forward)
    monkeypatch.setattr(_abi, "launch", counted_launch)
    yield counts
    attnjit.deactivate()


@pytest.fixture
def reasons(monkeypatch):
    """What the package has written to the log."""
    messages = []
    monkeypatch.setattr(_abi, "warn", messages.append)
    return messages
