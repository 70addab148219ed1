"""Runs probe and parity on text that is in no file."""

from nanlint_server.formats.files import SourceFile, read_source
from nanlint_server.jobs.parity.job import parity_sources
from nanlint_server.jobs.probe.job import probe_source


def probe_text(text, path, syntax, options=None, progress=None):
    return probe_source(SourceFile(str(path or "untitled"), path, syntax, text), options, None, progress)


def parity_text(text, path, syntax, options=None, other=None, progress=None):
    source = SourceFile(str(path or "untitled"), path, syntax, text)
    return parity_sources(source, other and read_source(other), options, None, progress)
