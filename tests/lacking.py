"""A test that needs what this machine lacks is skipped. In CI it fails, unless that is a device.

As a plugin, this holds for every way of skipping, `skipif` and `importorskip` included.
"""

import os

import pytest

_NO_DEVICE = "no such device: "


def lacking(what):
    """A program, a package or a permission, which CI must provide."""
    pytest.skip(what)


def no_device(what):
    pytest.skip(_NO_DEVICE + what)


def _failed_if_skipped_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if not reason.startswith(_NO_DEVICE):
            report.outcome, report.longrepr = "failed", f"CI may not skip this: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _failed_if_skipped_in_ci((yield))
