"""What a rule's file declares about itself."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from nanlint_server.rules.findings import Finding, Severity
from nanlint_server.rules.review import Review


class Rule(NamedTuple):
    name: str
    severity: Severity  # the highest that it gives
    docstring: str | None  # its page in the manual
    check: Callable[[Review], Iterator[Finding]] | None = (
        None  # None where another part of nanlint reports it
    )
    structural: bool = False  # a graph with such a finding cannot be run
    unfinished: bool = False  # such a finding means that the job could not be done

    @property
    def doc(self) -> str:
        return (self.docstring or "").strip()

    @property
    def summary(self) -> str:
        return self.doc.partition("\n")[0]
