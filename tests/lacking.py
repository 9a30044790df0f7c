"""A test that needs what this machine lacks is skipped, but never in CI."""

import os

import pytest


def lacking(what):
    if os.environ.get("CI"):
        pytest.fail(what)
    pytest.skip(what)
