"""The table of report formats."""

import subprocess
import sys

import pytest
from support.files import ROOT

from nanlint_server.reports.registry import FORMATS, file_renderer, result_writer

PAIRS = [(job, name) for job, names in FORMATS.items() for name in names]


def test_each_job_and_format_has_one_row_whose_module_serves_it():
    assert len(set(PAIRS)) == len(PAIRS)
    assert all(callable(result_writer(job, name)) for job, name in PAIRS)
    assert all(callable(file_renderer(name)) for name in FORMATS["check"])


def imported_by(*argv):
    program = "import sys; from nanlint_server.cli import main; main(); print(*sys.modules)"
    ran = subprocess.run([sys.executable, "-c", program, *argv], capture_output=True, text=True, check=True)
    return set(ran.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("name", FORMATS["check"])
def test_check_imports_nothing_that_runs_a_graph(name):
    modules = imported_by("check", ROOT / "examples" / "log_softmax.onnxtxt", "--format", name)
    assert f"nanlint_server.reports.{FORMATS['check'][name]}" in modules
    assert not modules & {"onnx", "onnxruntime", "nanlint_server.engines", "nanlint_server.jobs"}


@pytest.mark.parametrize("command", ["check", "probe"])
def test_the_flags_are_read_before_numpy_loads(command):
    """These commands choose OpenBLAS's threads, which NumPy fixes as it loads."""
    assert "numpy" not in imported_by(command, "--help")
