"""Runs probe and parity on files, and on text that is in no file."""

from nanlint_server.formats.files import SourceFile, read_source
from nanlint_server.jobs.parity.job import parity_sources, read_second
from nanlint_server.jobs.probe.job import probe_source


def probe_file(path, options=None):
    return probe_source(read_source(path), options)


def parity_files(first, second=None, options=None):
    return parity_sources(read_source(first), read_second(second) if second else None, options)


def probe_text(text, path, syntax, options=None, progress=None):
    return probe_source(SourceFile(str(path or "untitled"), path, syntax, text), options, None, progress)


def parity_text(text, path, syntax, options=None, other=None, progress=None):
    source = SourceFile(str(path or "untitled"), path, syntax, text)
    return parity_sources(source, other and read_source(other), options, None, progress)
