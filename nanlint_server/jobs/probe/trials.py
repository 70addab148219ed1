"""Runs a fix before it is offered: on the witness, on inputs that were fine, and on all that were given."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from nanlint_server.engines.base import Feeds, RunError, bytes_of
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.errors import NanlintError
from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.source import apply_edits
from nanlint_server.jobs.probe.agreement import Reference, is_mended, is_unharmed
from nanlint_server.jobs.probe.candidates import candidates, peaks_of, rounded_indices
from nanlint_server.jobs.probe.judge import Fault, watched_run
from nanlint_server.jobs.probe.origins import WIDE
from nanlint_server.jobs.probe.result import Applied
from nanlint_server.jobs.probe.subject import Subject
from nanlint_server.rules.findings import CHANGES, Finding, Fix
from nanlint_server.rules.wide_regions import Peaks
from nanlint_server.words import counted

# For one finding: the fixes that may fail, and the faults that may hide behind it.
_FAILURES = 24
_CHAIN = 200
# Of the outputs on given inputs. Past this, they are computed again for each fix.
_KEPT_BYTES = 2**28
_REFUTED = (
    "; each fix that was tried here gave a wrong result, so look at the ops before this one "
    "for where the values lose precision or grow"
)


class Mended(NamedTuple):
    """A fix, with those of the faults that then showed on the same input."""

    subject: Subject
    steps: tuple[Applied, ...]


def _culprit(fault: Fault) -> tuple[object, str]:
    """The same after an edit, which moves statements."""
    place = fault.birth.place
    return tuple(label for _, label in place[0]) if place else (), fault.birth.site.item.value


def _change(subject: Subject, fix: Fix, fault: Fault) -> object:
    """A fix on one input, wherever other fixes have moved its statements."""
    text, edits = subject.source.text, subject.edits(fix) or ()
    return id(fault.feeds), _culprit(fault), tuple((text[slice(*span)], new) for span, new in edits)


class Trials:
    """`fine` are inputs on which `subject` has no fault. `tick` is called after every op, and may raise.

    A fix must also hold on each of `given`, which is gone through anew each time and never kept.
    """

    def __init__(
        self, subject: Subject, fine: Sequence[Feeds], tick: Callable[[], None], given: Iterable[Feeds] = ()
    ) -> None:
        self.subject, self.fine, self.tick, self.given = subject, fine, tick, given
        self._before: dict[int, tuple[list[Fault], Reference | None]] = {}  # by the index in `given`
        self._room = _KEPT_BYTES
        used = {known.dtype for scope in subject.checked.analyses[0].scopes for known in scope.facts.values()}
        self.narrow = max((used | {subject.half}) & dtypes.HALVES, default=0)
        self._references: dict[int, tuple[Feeds, Reference | None]] = {}
        self._measured: dict[int, Peaks] = {}
        self._worked: set[object] = set()
        self._refuted: set[object] = set()
        self._failures = 0

    def working(self, fault: Fault) -> Iterator[Fix]:
        """Of each kind of fix, the first form that works."""
        for forms in candidates(self.subject, fault, self._peaks(fault.feeds)):
            self._failures = 0
            # Layers repeat a fault, and the fixes of all were run with the first one's.
            known = (fix for fix in forms if _change(self.subject, fix, fault) in self._worked)
            tried = (self._whole(fix, self._tried(self.subject, fix, [fault])) for fix in forms)
            yield from itertools.islice(itertools.chain(known, filter(None, tried)), 1)

    def placed(self, found: list[tuple[Finding, Fault]]) -> list[tuple[Finding, Fault]]:
        """The faults of a binary, as they show in that binary's text."""
        judge, witnesses = self.subject.judge(self.tick), {id(fault.feeds): fault.feeds for _, fault in found}
        own = {
            (key, _culprit(each)): each for key, feeds in witnesses.items() for each in judge.faults(feeds)
        }
        return [(finding, own.get((id(fault.feeds), _culprit(fault)), fault)) for finding, fault in found]

    def has_refuted(self, fault: Fault) -> bool:
        """Whether some fix for this fault was run and failed."""
        return _culprit(fault) in self._refuted

    def _whole(self, fix: Fix, mended: Mended | None) -> Fix | None:
        """A fix that works only along with others says so, since an editor applies it alone."""
        if mended is None or len(mended.steps) == 1:
            return mended and fix
        more = counted(len(mended.steps) - 1, "more change")
        return fix._replace(title=f"{fix.title.removesuffix(CHANGES)}; its witness needs {more}{CHANGES}")

    def mended(self, fault: Fault) -> Mended | None:
        """The graph after the best fix that works."""
        for forms in candidates(self.subject, fault, self._peaks(fault.feeds)):
            self._failures = 0
            if found := next(filter(None, (self._tried(self.subject, fix, [fault]) for fix in forms)), None):
                return found
        return None

    def _tried(self, subject: Subject, fix: Fix, chain: list[Fault]) -> Mended | None:
        """`chain` holds the finding's fault, then those that showed behind it. The fix is for the last."""
        edits = subject.edits(fix) if self._failures < _FAILURES else None
        if not edits:
            return None
        try:
            mended = self._followed(subject.edited(apply_edits(subject.source.text, edits)), chain)
        except NanlintError:
            mended = None  # it is not well formed, or does not run
        self._failures += mended is None
        self._refuted.update([_culprit(chain[0])] if mended is None else ())
        self._worked.update([_change(subject, fix, chain[-1])] if mended else ())
        step = Applied(chain[-1].birth.site.item.value, fix.title)
        return mended and mended._replace(steps=(step, *mended.steps))

    def _followed(self, fixed: Subject, chain: list[Fault]) -> Mended | None:
        feeds = chain[0].feeds
        later = next(fixed.judge(self.tick).faults(feeds), None)
        if later is None:
            if self._is_right(fixed, chain[0], others_remain=False):
                return Mended(fixed, ())
            return self._with_exact_indices(fixed, chain[0])
        if _culprit(later) in map(_culprit, chain) or len(chain) > _CHAIN:
            return None
        for forms in () if fixed.hides(later.birth.site) else candidates(fixed, later, self._peaks(feeds)):
            for fix in forms:
                if mended := self._tried(fixed, fix, [*chain, later]):
                    return mended
        # A fault that has no fix need not hold back the fix of one beside it.
        known = [_culprit(fault) for fault in self.subject.judge(self.tick).faults(feeds)]
        left = [_culprit(fault) for fault in fixed.judge(self.tick).faults(feeds)]
        is_apart = all(each in known and each not in map(_culprit, chain) for each in left)
        return Mended(fixed, ()) if is_apart and self._is_right(fixed, chain[0], others_remain=True) else None

    def _with_exact_indices(self, fixed: Subject, fault: Fault) -> Mended | None:
        """For an output that is finite now, yet wrong for a reason that the NaN had covered."""
        found = list(rounded_indices(fixed)) if self.narrow else []
        names = Names(fixed.checked.parsed.models)
        edits = [edit for _, fix in found for edit in fixed.checked.edits(fix, names) or ()]
        exact = fixed.edited(apply_edits(fixed.source.text, edits)) if edits else None
        if exact and self._is_right(exact, fault, others_remain=False):
            return Mended(exact, tuple(Applied(name, fix.title) for name, fix in found))
        return None

    def _is_right(self, fixed: Subject, fault: Fault, others_remain: bool) -> bool:
        engine, reference = fixed.judge(self.tick).engine, self._reference(fault.feeds)
        if not reference or not is_mended(
            self._run(engine, fixed, fault.feeds), reference, fault, others_remain
        ):
            return False
        references = ((feeds, self._reference(feeds)) for feeds in self.fine)
        return all(
            is_unharmed(self._run(engine, fixed, feeds), known) for feeds, known in references if known
        ) and all(self._holds_on(fixed, fault, *each) for each in enumerate(self.given))

    def _holds_on(self, fixed: Subject, fault: Fault, index: int, feeds: Feeds) -> bool:
        """On a given input the fault is gone, and what no other fault spoils is right."""
        before, reference = self._unfixed(index, feeds)
        judge = fixed.judge(self.tick)
        left = set(map(_culprit, judge.faults(feeds)))
        if _culprit(fault) in left or (left and not before):
            return False
        # A fault that was hidden behind this one is a finding of the next search.
        if reference is None or not left <= set(map(_culprit, before)):
            return True
        outputs = self._run(judge.engine, fixed, feeds)
        if not before:
            return is_unharmed(outputs, reference)
        return is_mended(outputs, reference, None if left else before[0], others_remain=bool(left))

    def _unfixed(self, index: int, feeds: Feeds) -> tuple[list[Fault], Reference | None]:
        if index in self._before:
            return self._before[index]
        faults = [each._replace(feeds={}) for each in self.subject.judge(self.tick).faults(feeds)]
        reference = self._new_reference(feeds)
        self._room -= bytes_of(list(reference[:3])) if reference else 0
        if self._room >= 0:
            self._before[index] = faults, reference
        return faults, reference

    def _peaks(self, feeds: Feeds) -> Peaks:
        # A region in float32 must be wide enough for the largest values in any of the given inputs.
        key, inputs = (0, self.given) if self.given else (id(feeds), [feeds])
        return self._measured.setdefault(key, peaks_of(self.subject.side.model, inputs, self.tick))

    def _reference(self, feeds: Feeds) -> Reference | None:
        if id(feeds) not in self._references:
            self._references[id(feeds)] = feeds, self._new_reference(feeds)
        return self._references[id(feeds)][1]

    def _new_reference(self, feeds: Feeds) -> Reference | None:
        subject, single = self.subject, NumpyEngine(dict.fromkeys(dtypes.HALVES, dtypes.FLOAT))
        try:
            own = self._run(subject.judge(self.tick).engine, subject, feeds)
            exact = self._run(NumpyEngine(WIDE), subject, feeds)
            return Reference(
                own, exact, self._run(single, subject, feeds) if self.narrow else own, self.narrow
            )
        except RunError:
            return None  # without a float64 run nothing is shown

    def _run(self, engine: NumpyEngine, subject: Subject, feeds: Feeds) -> list[Any]:
        return watched_run(engine, subject.side.model, feeds, lambda _: self.tick())


def offers(
    trials: Trials, found: list[tuple[Finding, Fault]], all_kinds: bool
) -> Iterator[tuple[int, Finding]]:
    """Findings with the fixes that work, by index. Each gets its best one before any gets the others."""
    working, fixes = [trials.working(fault) for _, fault in found], [list[Fix]() for _ in found]
    for most in (1, None) if all_kinds else (1,):
        for index, (finding, fault) in enumerate(found):
            fixes[index] += itertools.islice(working[index], most)
            failed = not fixes[index] and trials.has_refuted(fault)
            yield index, finding._replace(fixes=tuple(fixes[index]), hint=finding.hint + _REFUTED * failed)
