"""Ctrl-C is heard wherever it lands, also in code whose exceptions Python throws away."""

import sys
import weakref

import pytest
from support.command import nanlint

from nanlint_server.cli import check_run, workers


def free_objects_that_raise(error, count=1):
    def callback(_):
        raise error

    doomed = [set() for _ in range(count)]
    watchers = [weakref.ref(each, callback) for each in doomed]
    doomed.clear()
    assert not any(watcher() for watcher in watchers)


def check_with(monkeypatch, accident):
    check_file = check_run.check_file

    def checking(*args):
        accident()
        return check_file(*args)

    monkeypatch.setattr(check_run, "check_file", checking)
    return nanlint("check", "classifier.onnxtxt")


@pytest.mark.parametrize("count", [1, 3])
def test_an_interrupt_in_a_callback_ends_the_command(monkeypatch, count):
    ran = check_with(monkeypatch, lambda: free_objects_that_raise(KeyboardInterrupt, count))
    assert ran == (130, b"", "nanlint: error: interrupted\n")


def test_an_interrupt_in_a_callback_ends_a_worker(monkeypatch):
    monkeypatch.setattr(workers.os, "_exit", sys.exit)
    with pytest.raises(SystemExit):
        workers._run(lambda _: free_objects_that_raise(KeyboardInterrupt), "g.onnxtxt")


def test_another_error_in_a_callback_is_left_to_python(monkeypatch):
    heard = []
    monkeypatch.setattr(sys, "unraisablehook", heard.append)
    assert check_with(monkeypatch, lambda: free_objects_that_raise(ValueError)).status == 0
    assert ([each.exc_type for each in heard], sys.unraisablehook) == ([ValueError], heard.append)
