"""What else lists the dependencies must agree with pyproject.toml."""

import re
import shlex
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from support.files import ROOT

from nanlint_server.ops.installed_runtime import OLDEST_RUNTIME

DECLARED = {
    canonicalize_name(requirement.name): requirement
    for requirement in map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
}


def floor_of(name):
    (floor,) = (Version(each.version) for each in DECLARED[name].specifier if each.operator == ">=")
    return floor


def pins_in(lock):
    pins = map(Requirement, (ROOT / lock).read_text().splitlines())
    return [(pin.name, Version(only.version)) for pin in pins for only in pin.specifier]


def test_the_lock_of_floors_holds_each_floor():
    # A later Python may need a later release, which is then listed too.
    lowest = dict(sorted(pins_in("requirements-floors.lock"), reverse=True))
    assert {name: lowest.get(name) for name in DECLARED} == {name: floor_of(name) for name in DECLARED}


@pytest.mark.parametrize("lock", ["requirements.lock", "requirements-floors.lock"])
def test_a_lock_is_within_the_bounds_and_names_no_host(lock):
    pins = [(name, version) for name, version in pins_in(lock) if name in DECLARED]
    assert {name for name, _ in pins} == DECLARED.keys()
    assert [(name, version) for name, version in pins if version not in DECLARED[name].specifier] == []
    assert "://" not in (ROOT / lock).read_text()


def test_pygls_is_held_to_the_minor_release_that_is_tested():
    """lsp/protocol.py uses its private parts."""
    newest = dict(pins_in("requirements.lock"))["pygls"]
    assert f"{newest.major}.{newest.minor + 1}" not in DECLARED["pygls"].specifier


def test_the_oldest_onnxruntime_that_is_accepted_is_the_floor():
    assert floor_of("onnxruntime").release == OLDEST_RUNTIME


def test_the_recipe_installs_every_dependency_but_onnxruntime():
    page = (ROOT / "docs" / "install.md").read_text().replace("\\\n", " ")
    (listed,) = re.findall(r"^pip install --no-deps \.\npip install (.*)$", page, re.MULTILINE)
    wanted = {requirement for name, requirement in DECLARED.items() if name != "onnxruntime"}
    assert set(map(Requirement, shlex.split(listed))) == wanted
