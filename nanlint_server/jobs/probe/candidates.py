"""The fixes that might mend a fault, the best first. None is offered before it has been run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache

import numpy as np

from nanlint_server.analysis.result import Scope
from nanlint_server.engines.base import Feeds, RunError, Step, is_float
from nanlint_server.engines.interpreter import NumpyEngine
from nanlint_server.facts.constants import known_fact
from nanlint_server.facts.fact import Fact, fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Model, Node, Site
from nanlint_server.jobs.probe.judge import Fault, watched_run
from nanlint_server.jobs.probe.origins import WIDE, SeenBirth
from nanlint_server.jobs.probe.subject import Subject
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import Pole, failing_at_zero, hazard_in
from nanlint_server.ops.infer import infer
from nanlint_server.ops.op_context import Environment
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.findings import Fix
from nanlint_server.rules.keep_wide import SMALL, region_fix
from nanlint_server.rules.masks import finite_mask
from nanlint_server.rules.stable_forms import FOR_A_SUM, Options, options
from nanlint_server.rules.wide_regions import Fit, Peaks, Region, narrow_type, region_from

# The most nodes before a culprit that are widened with it, for a value that rounding made 0.
_BEFORE = 8
_BLOCK = 16
_INDEX_STEPS = 16


def is_literal(site: Site) -> bool:
    return not isinstance(site.item, Node) or entry_of(site.item).literal is not None


def is_input(site: Site) -> bool:
    return not isinstance(site.item, Node) and site.item.tensor is None


def _defining(subject: Subject, site: Site) -> tuple[Scope, Site] | None:
    found = (scope.definition(site.item.value) for scope in subject.scopes.values())
    return next((each for each in found if each and each[1].start == site.start), None)


def _options(subject: Subject, birth: SeenBirth, floor: float = 0) -> Options:
    if birth.in_sum:
        return FOR_A_SUM
    if is_input(birth.site):
        return Options("the fault lies before this graph: mend what produces the input")
    if is_literal(birth.site):
        found = _defining(subject, birth.site)
        masks = finite_mask(*found) if found else ()
        if birth.overflows or (found and subject.half and masks):
            return Options("keep it in float32, or scale it down", (), True, masks)
        if masks:
            return Options("give it a finite value, or drop it before it reaches an output", others=masks)
        return Options("no value can be made up for it: look at the training or conversion that wrote it")
    scope = subject.scopes.get(birth.place[0]) if birth.place else None
    return options(scope, birth.place[1], floor, bool(birth.cause)) if scope and birth.place else Options()


def hint_for(subject: Subject, birth: SeenBirth) -> str:
    found = _options(subject, birth)
    if birth.cause and not found.others:
        # The run knows of an Inf that the analysis lost, or that only the chosen precision made.
        source = birth.cause.sites()[0].item.value
        return (
            f"the Inf comes from `{source}`: if that is a mask, it needs a value that is finite in this type"
        )
    return found.hint


def candidates(subject: Subject, fault: Fault, peaks: Peaks) -> Iterator[list[Fix]]:
    """Each list holds the forms of one kind of fix, of which one is enough."""
    birth = fault.birth
    found = _options(subject, birth)
    source = _defining(subject, birth.cause.sites()[0]) if birth.cause else None
    yield list(found.stable)
    if source:
        yield _regions(source[0], source[1].item.value, peaks) if subject.half else []
        yield list(finite_mask(*source))
        return
    scope = subject.scopes.get(birth.place[0]) if birth.place else subject.scopes[()]
    if scope and not is_input(birth.site):
        item = birth.site.item
        name = next(filter(None, item.outputs), "") if isinstance(item, Node) else item.name
        yield _regions(scope, name, peaks, () if found.overflows else _before(scope, name))
    if found.overflows or not (scope and birth.place and isinstance(birth.site.item, Node)):
        yield list(found.others)
        return
    guards = (_options(subject, birth, floor).others for floor in _floors(scope, birth.place[1]))
    yield list({fix.title: fix for each in guards for fix in each}.values())


def _floors(scope: Scope, index: int) -> list[float]:
    """The floors to try for a guard, where 0 stands for the usual one."""
    node = scope.graph.nodes[index]
    least = dtypes.FLOATS.get(scope.rounding(node.outputs[0]), dtypes.FLOATS[dtypes.FLOAT]).smallest_normal
    slot = next((at for each in entry_of(node).hazards if (at := failing_at_zero(each)) is not None), None)
    if slot is None:
        return [0]
    # An operand that only rounding takes to 0 has a floor of its own.
    own = float(f"{_in_double(scope, node.inputs[slot], _BEFORE).bounds.low:.4g}")
    # The least floor changes the fewest results, but much that is divided by it overflows.
    return [own] * (own > least) + ([least, 0] if hazard_in(entry_of(node), Pole) is None else [0, least])


def _in_double(scope: Scope, name: str, depth: int) -> Fact:
    """What is known of a value if the few elementwise ops before it do not round."""
    known, node = scope.fact(name), scope.producer(name)
    if known.dtype not in dtypes.ARITHMETIC_FLOATS:
        return known
    if node and depth and entry_of(node).elementwise and not entry_of(node).casts and len(node.inputs) <= 3:
        operands = tuple(_in_double(scope, each, depth - 1) for each in node.inputs)
        with np.errstate(all="ignore"):
            return infer(node, operands, Environment(scope.opsets), scope.id).results[0]
    if known.value is not None and known.value.size == 1:
        return known_fact(dtypes.DOUBLE, known.shape, known.value.astype(np.float64))
    return fact(dtypes.DOUBLE, known.shape, bounds=known.bounds)


def rounded_indices(subject: Subject) -> Iterator[tuple[str, Fix]]:
    """Integers that are computed by way of a half type, as position buckets are. Rounding picks others."""
    for scope in subject.scopes.values():
        for node in scope.graph.nodes:
            name = node.value
            from_integers = entry_of(node).casts and scope.fact(node.inputs[0]).dtype in dtypes.INTEGERS
            if from_integers and scope.rounding(name) in dtypes.HALVES and _ends_in_integers(scope, name):
                region = region_from(scope, name, Fit(limit=-1))
                yield from (
                    (name, fix) for fix in (region_fix(scope, name, _given(region)) if region else ())
                )


def _ends_in_integers(scope: Scope, name: str) -> bool:
    floats = [name]
    for each in floats:
        if each not in scope.readers or len(floats) > _INDEX_STEPS:
            return False
        results = (result for index in scope.readers[each] for result in scope.graph.nodes[index].outputs)
        floats += [result for result in results if scope.fact(result).dtype not in dtypes.INTEGERS]
    return True


def _has_weights(node: Node) -> bool:
    return Role.WEIGHT in entry_of(node).role(1)


def _before(scope: Scope, name: str) -> tuple[int, ...]:
    found = [scope.producers[name]] if name in scope.producers else []
    for index in found:
        for operand in scope.graph.nodes[index].inputs if len(found) < _BEFORE else ():
            source = scope.producers.get(operand)
            if source is not None and source not in found and narrow_type(scope, operand):
                node = scope.graph.nodes[source]
                found += [source] * bool(node.inputs and not _has_weights(node))
    return tuple(found)


def _block_around(scope: Scope, region: Region) -> list[int]:
    """A region with its neighbours on all sides, up to the nearest matrix products."""
    found, nodes = list(region.nodes), scope.graph.nodes
    seen, most = set(found), len(found) + _BLOCK
    for index in found:
        sources = (scope.producers.get(name) for name in nodes[index].inputs if narrow_type(scope, name))
        results = (name for name in nodes[index].outputs if narrow_type(scope, name))
        for near in (*sources, *(reader for name in results for reader in scope.readers.get(name, ()))):
            if near is not None and near not in seen and len(found) < most:
                seen.add(near)
                found += [near] * bool(nodes[near].inputs and not _has_weights(nodes[near]))
    return found


def _regions(scope: Scope, name: str, peaks: Peaks, more: tuple[int, ...] = ()) -> list[Fix]:
    """The region that the bounds ask for comes first, unless it takes in products that the run does not."""
    if not narrow_type(scope, name):
        return []

    def products(region: Region) -> int:
        return sum(_has_weights(scope.graph.nodes[index]) for index in region.nodes)

    ordered: list[Region] = []
    # A value that fits may still be too coarse, as large scores are for a softmax.
    for limit in (np.inf, SMALL):
        found = (region_from(scope, name, Fit(limit, peaks, trusts), more) for trusts in (False, True))
        ordered += sorted(filter(None, found), key=products)
    # Rounding beside the region can spoil it, as a mean in half does to a difference of squares.
    if block := ordered and region_from(scope, name, Fit(peaks=peaks), _block_around(scope, ordered[0])):
        ordered.append(block)
    distinct = {tuple(region.nodes): region for region in ordered}
    return [
        fix for region in distinct.values() for fix in region_fix(scope, name, _given(region), len(more) > 1)
    ]


def _given(region: Region) -> Callable[[], Region]:
    return lambda: region


def peaks_of(model: Model, inputs: Iterable[Feeds], tick: Callable[[], None]) -> Peaks:
    """The magnitudes in float64 runs, which are made when one is first asked for.

    They go by name, so they still hold for the graph after a fix.
    """

    @cache
    def measured() -> dict[tuple[str, str], float]:
        found: dict[tuple[str, str], float] = {}

        def see(step: Step) -> None:
            tick()
            for name, result in zip(step.node.outputs, step.results, strict=True):
                if is_float(result):
                    key, sizes = (step.frame.graph.name, name), abs(result)
                    found[key] = float(np.max(sizes, initial=found.get(key, 0), where=np.isfinite(sizes)))

        for feeds in inputs:
            with suppress(RunError):
                watched_run(NumpyEngine(WIDE), model, feeds, see)
        return found

    return lambda scope, name: measured().get((scope.graph.name, name))
