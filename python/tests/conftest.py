"""A process has one device, so `scripts/test python` runs these once for each back end."""

import os
import pathlib

import pytest

ROOT = pathlib.Path(__file__).resolve().parents[2]
BACKEND = os.environ.setdefault("BRAINFLOAT_BACKEND", "gpu")


def pytest_report_header():
    return f"back end: {BACKEND}"


@pytest.fixture
def no_fallback(monkeypatch):
    """Makes it an error to run an op on PyTorch's CPU."""
    monkeypatch.setenv("BRAINFLOAT_FALLBACK", "0")
