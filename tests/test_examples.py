"""The scripts in examples/ run."""

import runpy

import pytest

from tests.reference.shipped import ROOT


def test_nhefs_gives_the_published_values():
    """Hernán and Robins, Causal Inference: What If, programs 12.7 and 13.3."""
    estimates = runpy.run_path(str(ROOT / "examples" / "nhefs.py"))["result"].estimates
    assert estimates.filter(method="ipw", measure="difference")["estimate"].item() == pytest.approx(3.496493, abs=1e-5)
    standardised = estimates.filter(method="gcomp", measure="mean")["estimate"].to_list()
    assert standardised == pytest.approx([5.178841, 1.660267], abs=1e-5)
