"""Helpers for pytest marks."""

import pytest


def mark_slow(*values):
    """Return `values` as parameters that the quick subset deselects."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]
