"""Makes a skipped test a failure where everything is meant to be installed."""

import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped((yield))


def fail_if_skipped(report):
    if report.skipped and os.environ.get("NANLINT_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped although NANLINT_NO_SKIPS is set: {report.longrepr}"
    return report
