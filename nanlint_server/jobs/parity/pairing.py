"""Decides which value of the second graph each value of the first is compared with."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nanlint_server.ir.graph import Graph, Model, graphs_of
from nanlint_server.jobs.parity.alignment import Aligner, is_counter
from nanlint_server.jobs.parity.matching import Matcher, statements, wiring
from nanlint_server.jobs.parity.pairs import Pair, Pairing, Path, Slot, member_of, results_of
from nanlint_server.jobs.parity.runs import RunSetup
from nanlint_server.jobs.parity.samples import Likeness, survey
from nanlint_server.jobs.parity.wires import Wires
from nanlint_server.transforms.editing import defined_in


class Kinship(NamedTuple):
    """What is known of how the two graphs are related."""

    renamed: Mapping[str, str] | None = None  # set where the second is the first, or a transform of it
    numbered: bool = False  # their names are unrelated ids


class _Place(NamedTuple):
    path: Path = ()
    base: int | None = 0  # where the graph's starts count from

    def inside(self, graph: Graph, index: int, attribute: str) -> "_Place":
        return _Place((*self.path, (index, attribute)), graph.nodes.start(index, self.base))


def pair(
    first: RunSetup, second: RunSetup, kinship: Kinship, noise: float, on_node: Callable[[int], None]
) -> Pairing:
    """Where the names do not settle it, both graphs are run once to see their values."""
    nested = first.is_numpy and second.is_numpy
    is_settled = kinship.renamed is not None or _names_agree(first.side.model, second.side.model, kinship)
    seen = None if is_settled else (survey(first, nested, on_node), survey(second, nested, on_node))
    pairing = Pairing(outputs=pair_outputs(first.graph, second.graph, kinship.numbered))

    def add(a: Graph, b: Graph, known: ChainMap[str, str], here: _Place, there: _Place) -> None:
        matcher = Matcher(a, b, known, kinship.numbered)
        if seen and seen[0][here.path] and seen[1][there.path]:
            likeness = Likeness(seen[0][here.path], seen[1][there.path])
            matcher = Aligner(a, b, known, kinship.numbered, likeness, noise)
        matcher.match()
        holders = _record(matcher, pairing, here, there)
        if not nested:
            return
        unseen = {(i, key): graph for i, node in enumerate(b.nodes) for key, graph in node.attributes.graphs}
        for index, node in enumerate(a.nodes):
            for key, graph in node.attributes.graphs:
                if twin := unseen.pop((holders.get(index, -1), key), None):
                    inner = known.new_child(_ends_of_bodies(graph, twin))
                    add(graph, twin, inner, here.inside(a, index, key), there.inside(b, holders[index], key))
                else:
                    pairing.only_first += results_of(graph)
        pairing.only_second += (name for graph in unseen.values() for name in results_of(graph))

    inputs = {value.public_name: value.name for value in second.graph.inputs}
    ends = {
        value.name: inputs[value.public_name] for value in first.graph.inputs if value.public_name in inputs
    }
    for value, index in zip(first.graph.outputs, pairing.outputs, strict=True):
        if index is not None:
            ends.setdefault(value.name, second.graph.outputs[index].name)
    add(first.graph, second.graph, ChainMap({**(kinship.renamed or {}), **ends}), _Place(), _Place())
    return pairing


def pair_outputs(first: Graph, second: Graph, numbered: bool) -> list[int | None]:
    """By name. An output whose name the other graph lacks altogether goes by position."""
    if numbered:
        return [index if index < len(second.outputs) else None for index in range(len(first.outputs))]
    places = {value.name: index for index, value in enumerate(second.outputs)}
    own = {value.name for value in first.outputs}
    known = set(defined_in(second))

    def by_position(index: int, name: str) -> int | None:
        is_free = len(first.outputs) == len(second.outputs) and second.outputs[index].name not in own
        return index if is_free and name not in known else None

    return [places.get(value.name, by_position(i, value.name)) for i, value in enumerate(first.outputs)]


def wired_alike(first: Model, second: Model) -> bool:
    mine, theirs = ([wiring(placed.graph) for placed in graphs_of(model)] for model in (first, second))
    return mine == theirs


def _names_agree(first: Model, second: Model, kinship: Kinship) -> bool:
    """Whether one graph is the other with some ops changed, or with some added, under the same names."""
    mine, theirs = _statements_of(first), _statements_of(second)
    if wired_alike(first, second):
        # One changed op is an edit. Several may be a rewrite, under names that an exporter counted out.
        changed = [a[0] for a, b in zip(mine, theirs, strict=True) if a[1][0] != b[1][0]]
        is_recounted = len(changed) > 1 and any(is_counter(name) for names in changed for name in names)
        return kinship.numbered or ([a[0] for a in mine] == [b[0] for b in theirs] and not is_recounted)
    return not kinship.numbered and (set(mine) <= set(theirs) or set(mine) >= set(theirs))


def _statements_of(model: Model) -> list[tuple[tuple[str, ...], ...]]:
    """The results, the op and the operands of each, as far as casts and copies leave them the same."""
    return [
        (node.outputs, (node.spelling, *wires.operands(node)))
        for wires in (Wires(placed.graph) for placed in graphs_of(model))
        for node in statements(wires.graph)
    ]


def _ends_of_bodies(first: Graph, second: Graph) -> dict[str, str]:
    """The inputs of two subgraphs pair by position, and so do the outputs that they compute."""
    ends = {a.name: b.name for a, b in zip(first.inputs, second.inputs, strict=False)}
    if len(first.outputs) == len(second.outputs):
        mine, theirs = results_of(first), results_of(second)
        outputs = zip(first.outputs, second.outputs, strict=True)
        ends |= {a.name: b.name for a, b in outputs if a.name in mine.keys() - theirs and b.name in theirs}
    return ends


def _record(matcher: Matcher, pairing: Pairing, here: _Place, there: _Place) -> dict[int, int]:
    """Adds one graph's pairs to `pairing`, and gives the index of each paired node's twin."""
    mine, theirs, known = matcher.mine, matcher.theirs, matcher.known.maps[0]
    pairs = {name: known[name] for name in mine if known.get(name) in theirs}
    for name, other in pairs.items():
        pairing.pairs[Slot(here.path, name)] = Pair(
            member_of(matcher.first, mine[name], name, *here),
            member_of(matcher.second, theirs[other], other, *there),
            name in matcher.guessed,
        )
    pairing.only_first += (name for name in mine if name not in pairs)
    pairing.only_second += sorted(theirs.keys() - pairs.values(), key=lambda name: (theirs[name], name))
    return {mine[name]: theirs[other] for name, other in pairs.items()}
