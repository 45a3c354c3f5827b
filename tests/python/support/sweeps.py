"""Sweeps whose cases differ in how a run is spread out, and not in its arithmetic."""

import pytest


def sampled(cases, sample):
    """Parameters, of which `make test-lower-isa` runs only those in `sample`."""
    assert all(case in cases for case in sample)
    return [
        case if case in sample else pytest.param(case, marks=pytest.mark.more_layouts)
        for case in cases
    ]
