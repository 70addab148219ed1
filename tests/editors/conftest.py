import os
import sys
from pathlib import Path

import pytest


@pytest.fixture
def editors(tmp_path):
    """An environment with the real editors on PATH, and a home of its own."""
    prefix = os.environ.get("NANLINT_EDITORS")
    if not prefix:
        pytest.skip("needs the real editors: run `. .ci/editors` first")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("XDG_")},
        "HOME": str(tmp_path),
        "PATH": f"{prefix}/bin:/usr/bin:/bin",
        "NANLINT_PROGRAM": str(Path(sys.executable).with_name("nanlint")),
    }
