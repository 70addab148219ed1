"""The forward walk. An op whose operands were seen before costs one lookup."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from nanlint_server import limits
from nanlint_server.analysis.calls import callee, check_call
from nanlint_server.analysis.declarations import Declarations, own_notes
from nanlint_server.analysis.keep import NOTHING_KEPT, Kept
from nanlint_server.analysis.kept_statements import kept_statements, may_keep
from nanlint_server.analysis.memo import Memo, Table
from nanlint_server.analysis.other_origins import step_for, without_names
from nanlint_server.analysis.patching import LastWalk, Patch
from nanlint_server.analysis.result import Analysis, Assumptions, Noticed, Scope
from nanlint_server.analysis.runs import Broadcasts, NodeRun, Replay
from nanlint_server.analysis.stale import enforced_in
from nanlint_server.analysis.subgraphs import outputs_of, through_subgraphs, walked
from nanlint_server.analysis.undefined import reads_ahead, with_undefined
from nanlint_server.analysis.wide_values import WideValues, hand_over, note_wide
from nanlint_server.facts.fact import ABSENT, UNKNOWN, Fact, fact
from nanlint_server.facts.taints import Origin
from nanlint_server.internal_errors import internal_error
from nanlint_server.ir import dtypes
from nanlint_server.ir.calls import Arguments, Functions, arguments_of, bound, without
from nanlint_server.ir.graph import Function, Graph, Model, Node, Value
from nanlint_server.ir.order import sorted_model
from nanlint_server.ops.common.flows import worth_following
from nanlint_server.ops.entry import Bodies, Walked
from nanlint_server.ops.events import Failure, Inferred, Refusal, Refused
from nanlint_server.ops.infer import check_domain, infer, unknown_results
from nanlint_server.ops.loop_nest import LoopNest
from nanlint_server.ops.op_context import Environment, OpContext
from nanlint_server.ops.resolved import entry_of, is_constant
from nanlint_server.ops.schemas import imports_standard, opset_of

# Entering a graph takes about as long as visiting this many nodes.
_ENTRY_COST = 32
_TAINTS = attrgetter("taints")


class Stopped(Exception):
    """The caller no longer wants the result."""


def analyze(
    model: Model,
    assumptions: Assumptions | None = None,
    memo: Memo | None = None,
    stop: Callable[[], bool] | None = None,
) -> Analysis:
    assumptions, memo = assumptions or Assumptions(), memo or Memo()
    walked: list[list[Inferred]] = []

    def walk(model: Model, kept: Kept) -> Analysis:
        each = Walk(model, assumptions, memo, stop, kept)
        with np.errstate(all="ignore"):
            found = each.run()
        walked.extend(each.walked)
        return found

    analysis = walk(model, {})
    if any(map(reads_ahead, (analysis.root, *analysis.uncalled))):
        # onnxruntime refuses an order that is wrong anywhere else.
        model = sorted_model(model, (scope.graph for scope in analysis.uncalled))
        analysis = analysis if model is analysis.model else walk(model, {})
    # What is kept depends on types, which take a walk to find.
    if assumptions.precision and may_keep(analysis, assumptions.keep):
        kept = kept_statements(analysis, assumptions.keep, memo)
        analysis = walk(model, kept) if kept else analysis
    memo.trim(walked)
    return analysis


def opsets_of(declared: Mapping[str, int], outer: Mapping[str, int]) -> dict[str, int]:
    """Where the standard domain is missing, a rule says so once and the walk goes on."""
    return {**declared, "": opset_of(declared if imports_standard(declared) else outer)}


class Walk:
    def __init__(
        self, model: Model, assumptions: Assumptions, memo: Memo, stop: Callable[[], bool] | None, kept: Kept
    ) -> None:
        self.kept = kept
        self.wide = WideValues(assumptions.precision, memo)
        self.model = model
        self.assumptions = assumptions
        self.memo = memo
        self.stop = stop
        self.functions = Functions(model.functions)
        self.function_keys = frozenset(self.functions.by_key)
        self.running: list[Function] = []
        self.declarations = Declarations(model, assumptions, memo)
        self.walked: list[list[Inferred]] = [self.declarations.steps, self.wide.steps]
        self.seen: set[Graph] = set()
        self.repeated = 0  # nodes walked more than once
        self.folded = 0
        self.depth = 0
        self.descents = 0
        self.loops = LoopNest()
        self.contexts: dict[object, tuple[Environment, Table]] = {}

    def run(self) -> Analysis:
        root = Scope(self.model.graph, 0, opsets_of(self.model.opsets, {}))
        self.walk(root, None, None)
        uncalled = []
        for number, function in enumerate(self.model.functions):
            if function.graph not in self.seen:
                opsets = opsets_of(function.opsets, root.opsets)
                uncalled.append(
                    Scope(function.graph, 0, opsets, f"\0{number}", function=function, taken=False)
                )
                uncalled[-1].path = ((-1 - number, ""),)
                self.walk_function(function, uncalled[-1], (), None)
        return Analysis(self.model, self.assumptions, root, uncalled, self.kept)

    def context(self, scope: Scope, is_kept: bool = False) -> tuple[Environment, Table]:
        precision, may_fold = 0 if is_kept else self.assumptions.precision, self.folded < limits.FOLD_TOTAL
        key = tuple(scope.opsets.items()), precision, may_fold
        if key not in self.contexts:
            half_sums = bool(self.assumptions.half_sums)
            table = self.memo.table((*key, half_sums, self.function_keys))
            self.contexts[key] = (
                Environment(scope.opsets, precision, may_fold, table.accepted, half_sums),
                table,
            )
        return self.contexts[key]

    def walk(self, scope: Scope, inputs: Sequence[Fact] | None, arguments: Arguments | None) -> None:
        """Fills in a scope. `inputs` is None for the main graph, which declares its own."""
        graph = scope.graph
        self.repeated += len(graph.nodes) + _ENTRY_COST if graph in self.seen else 0
        self.seen.add(graph)
        self.walked.append(scope.steps)
        scope.facts[""], scope.precision = ABSENT, self.assumptions.precision
        scope.half_sums = self.assumptions.half_sums
        scope.kept = self.kept.get(scope.path, NOTHING_KEPT)
        notes = self.declarations.declare(scope, inputs, self.context(scope)[0])
        if scope.kept.defined:
            note_wide(scope, tuple(scope.declarations), -1)
        scope.runs = self.memo.runs(
            graph.nodes if arguments is None else [bound(node, arguments) for node in graph.nodes]
        )
        around = scope.id, self.declarations.tensors, self.declarations.notes, enforced_in(scope)
        if inputs is None and not (self.kept or self.function_keys):
            self.walk_patching(scope, notes, around)
        else:
            for run in scope.runs:
                self.walk_run(scope, run, notes, around, arguments)
        self.declarations.finish(scope)

    def walk_patching(self, scope: Scope, notes: Mapping[str, Value], around: object) -> None:
        """Walks the main graph's runs, and skips those that an edit has not reached."""
        last, declared, patch = self.memo.last_walk, scope.facts.copy(), None
        basis = self.context(scope)[1], around, notes
        if last and last.can_patch(basis, declared, scope.runs):
            patch = Patch(last, declared, scope.runs)
            scope.facts = patch.facts
        replays: dict[NodeRun, Replay] = {}
        for run in scope.runs:
            if patch and (replay := patch.unreached(run, limits.FOLD_TOTAL - self.folded)):
                self.replay(scope, replay)
            else:
                replay = self.walk_run(
                    scope, run, notes, around, None, patch if patch and patch.holds(run) else None
                )
                if patch:
                    patch.note(run, replay)
            if replay:
                replays[run] = replay
        is_whole = len(replays) == len(scope.runs) and self.folded < limits.FOLD_TOTAL
        self.memo.last_walk = (
            LastWalk(basis, declared, replays, scope.facts) if is_whole and not reads_ahead(scope) else None
        )

    def walk_run(
        self,
        scope: Scope,
        run: NodeRun,
        notes: Mapping[str, Value],
        around: object,
        arguments: Arguments | None,
        patch: Patch | None = None,
    ) -> Replay | None:
        """Replays a run or visits it. `around` is all else in the scope that its results depend on.

        `patch` is given if it `holds` the run. Gives None where the run has no replay to use again.
        """
        facts = scope.facts

        def run_notes() -> Mapping[str, Value]:
            return own_notes(scope, len(run.nodes)) if scope.graph.nodes_own_notes else notes

        if self.kept and self.is_mixed(scope, run):
            self.visit_mixed(scope, run, run_notes(), arguments)
            return None
        noted = () if notes.keys().isdisjoint(run.defined) else map(notes.get, run.defined)
        key = (self.context(scope)[1], around, *map(facts.get, run.free), *noted)
        is_new = bool(patch) or facts.keys().isdisjoint(run.defined)
        replay = run.replays.get(key) if is_new else None
        if replay and (not replay.cost or self.folded + replay.cost < limits.FOLD_TOTAL):
            facts.update(replay.facts)
            self.replay(scope, replay)
        else:
            if patch:
                patch.forget(run)
            replay = self.visit(scope, run, run_notes(), arguments)
        if is_new and replay:
            run.keep(key, replay)
        return replay if is_new else None

    def replay(self, scope: Scope, replay: Replay) -> None:
        """Adds a replay's steps and events to a scope that already has its facts."""
        first = len(scope.steps)
        scope.steps += replay.steps
        scope.run_broadcasts.append((first, replay.broadcasts))
        for at, event in replay.events:
            # Half the time of `Noticed(...)`.
            scope.events.append(tuple.__new__(Noticed, (scope.site(first + at), first + at, event)))
        self.folded += replay.cost

    def visit(
        self, scope: Scope, run: NodeRun, notes: Mapping[str, Value], arguments: Arguments | None
    ) -> Replay | None:
        """Walks a run node by node. No replay is kept if it enters other scopes or ends the folding."""
        facts, steps = scope.facts, scope.steps
        first, events, folded, descents = len(steps), len(scope.events), self.folded, self.descents
        environment, table = self.context(scope)
        known, remembered, record, noted = facts.get, table.get, steps.append, self.declarations.noted
        for node in run.nodes:
            key = (node.operation, *map(known, node.inputs))
            step = remembered(key) or self.compute(scope, node, key, environment, table, arguments)
            record(step)
            result = step.only
            if result is not None and (name := node.outputs[0]) not in facts:
                facts[name] = noted(scope, node, name, result, notes[name]) if name in notes else result
                continue
            self.settle(scope, node, step, notes)
            if step.cost and self.folded >= limits.FOLD_TOTAL:
                environment, table = self.context(scope)
                remembered = table.get
        broadcasts = Broadcasts(steps[first:])
        scope.run_broadcasts.append((first, broadcasts))
        if self.descents > descents or folded < limits.FOLD_TOTAL <= self.folded:
            return None
        noticed = [(index - first, event) for _, index, event in scope.events[events:]]
        defined = dict(zip(run.defined, map(facts.__getitem__, run.defined), strict=True))
        return Replay(defined, steps[first:], noticed, broadcasts, self.folded - folded)

    def is_mixed(self, scope: Scope, run: NodeRun) -> bool:
        """Whether a run may define or read a kept value. A call may return one."""
        if scope.kept.defined.isdisjoint(run.defined) and all(
            map(scope.wide.keys().isdisjoint, (run.free, run.defined))
        ):
            return bool(self.function_keys) and any(map(self.functions.called_by, run.nodes))
        return True

    def visit_mixed(
        self, scope: Scope, run: NodeRun, notes: Mapping[str, Value], arguments: Arguments | None
    ) -> None:
        """A comment can change the results of a mixed run and leave its nodes alone, so it has no replay."""
        facts, contexts = scope.facts, [self.context(scope, is_kept) for is_kept in (False, True)]
        for node in run.nodes:
            is_kept, operands = scope.kept.holds(node), list(map(facts.get, node.inputs))
            if not (
                is_kept or scope.wide.keys().isdisjoint(node.inputs) or callee(self.functions, scope, node)
            ):
                # The second operand of a cast only gives its type.
                for slot, name in enumerate(node.inputs[:1] if entry_of(node).casts else node.inputs):
                    operands[slot] = self.wide.rounded(scope, name)
            key, (environment, table) = (node.operation, *operands), contexts[is_kept]
            step = table.get(key) or self.compute(scope, node, key, environment, table, arguments)
            scope.steps.append(step)
            self.settle(scope, node, step, notes)
            if is_kept:
                note_wide(scope, node.outputs, len(scope.steps) - 1)
            if step.cost and self.folded >= limits.FOLD_TOTAL:
                contexts = [self.context(scope, is_kept) for is_kept in (False, True)]
        first = len(scope.steps) - len(run.nodes)
        scope.run_broadcasts.append((first, Broadcasts(scope.steps[first:])))

    def settle(self, scope: Scope, node: Node, step: Inferred, notes: Mapping[str, Value]) -> None:
        """Records a step that has more to it than one new value."""
        index, events = len(scope.steps) - 1, list(step.events)
        self.folded += step.cost
        # Where each statement declares its own result, a second one of a name must not take the first's type.
        own_notes_only = scope.graph.nodes_own_notes
        noted = [
            name for name in node.outputs if name in notes and not (own_notes_only and name in scope.facts)
        ]
        for slot, (name, result) in enumerate(zip(node.outputs, step.results, strict=True)):
            if name and name in scope.facts and node.broken is None:
                events.append(Refusal("redefined-value", f"`{name}` is already defined", output=slot))
                # Later readers may mean either value.
                result = result if result is scope.facts[name] else UNKNOWN
            if name:
                scope.facts[name] = result
        if events:
            site = scope.site(index)
            scope.events += [Noticed(site, index, event) for event in events]
        for name in noted:
            scope.facts[name] = self.declarations.noted(scope, node, name, scope.facts[name], notes[name])

    def compute(
        self,
        scope: Scope,
        node: Node,
        key: tuple[Any, ...],
        environment: Environment,
        table: Table,
        arguments: Arguments | None,
    ) -> Inferred:
        own_key = (key, scope.id, node.inputs, node.outputs)
        if step := table.get(own_key):
            return step
        if self.stop and self.stop():
            raise Stopped
        operands = tuple([known or UNKNOWN for known in key[1:]]) if None in key else key[1:]
        if node.broken is not None:
            return Inferred(operands, (UNKNOWN,) * len(node.outputs))
        function = callee(self.functions, scope, node) if self.function_keys else None
        tensor = node.attributes.values.get("value") if len(node.outputs) == 1 else None
        try:
            if function or node.attributes.graphs:
                step = self.descend(
                    scope, node, OpContext(node, operands, environment, scope.id), function, arguments
                )
            elif tensor is not None and getattr(tensor, "external", None) and is_constant(node):
                return self.declarations.stored(tensor, Origin(scope.id, node.outputs[0]), environment)
            else:
                step = self.inferred(scope, node, operands, environment, table)
        except Stopped:
            raise
        except Exception as error:
            failure = Failure("not-analysed", internal_error(f"the analysis of `{node.spelling}`", error))
            step = Inferred(operands, (UNKNOWN,) * len(node.outputs), (failure,))
        if None in key:
            step = with_undefined(step, node, scope)
        if not function and not node.attributes.graphs:
            self.memo.add(table, own_key if step.uses_names else key, step)
        return step

    def inferred(
        self, scope: Scope, node: Node, operands: tuple[Fact, ...], environment: Environment, table: Table
    ) -> Inferred:
        """The step of a plain op, made if possible from one that differs only in its origins."""
        key = (node.operation, without_names(operands)) if any(map(_TAINTS, operands)) else None
        if alike := table.get(key):
            return step_for(operands, alike)
        called = without(node, (each is ABSENT for each in operands)) if ABSENT in operands else node
        step = infer(called, operands, environment, scope.id)
        if key and not step.uses_names:
            table[key] = step
        return step

    def descend(
        self, scope: Scope, node: Node, op: OpContext, function: Function | None, arguments: Arguments | None
    ) -> Inferred:
        """The step of a node that calls a function or holds subgraphs."""
        operands, index = op.operands, len(scope.steps)
        children: dict[Graph, Scope] = {}

        def enter(attribute: str, graph: Graph, inputs: Sequence[Fact], taken: bool = True) -> Walked:
            base = scope.graph.nodes.start(index, scope.base)
            name = f"{scope.id}/{op.origin().name}.{attribute}"
            child = children[graph] = Scope(
                graph, base, scope.opsets, name, scope, index, scope.function, scope.taken and taken
            )
            child.path = (*scope.path, (index, attribute))
            hand_over(scope, graph.free_names, child, graph.free_names)
            for free in graph.free_names:
                if outer := scope.facts.get(free):
                    # A branch that never runs may well not fit the shapes that rule it out.
                    kept = taken or (outer.is_constant and outer.dtype in dtypes.FLOATS)
                    child.facts[free] = outer if kept else fact(outer.dtype, container=outer.container)
            self.walk(child, inputs, arguments)
            return walked(child, Scope.fact if scope.kept.holds(node) else self.wide.rounded)

        self.depth += 1
        self.descents += 1
        try:
            if self.repeated > limits.EXPANDED_NODES:
                results = _given_up(op, f"calls and loops expand past {limits.EXPANDED_NODES:,} nodes")
            elif self.depth > limits.CALL_DEPTH:
                results = _given_up(op, f"calls nest more than {limits.CALL_DEPTH} deep")
            elif function:
                results = self.call(scope, node, op, function, children)
            else:
                results = through_subgraphs(op, Bodies(enter, self.loops))
        finally:
            self.depth -= 1
        scope.children += children.values()
        results = [
            known.replace(taints=worth_following(list(known.taints), op.events)) if known.taints else known
            for known in results
        ]
        return Inferred(operands, tuple(results), tuple(op.events))

    def call(
        self, scope: Scope, node: Node, op: OpContext, function: Function, children: dict[Graph, Scope]
    ) -> list[Fact]:
        try:
            check_domain(op)
            check_call(node, function, self.running)
        except Refused as refused:
            op.events += refused.refusals
            return unknown_results(op)
        opsets, name = opsets_of(function.opsets, scope.opsets), f"{scope.id}/{op.origin().name}"
        body = children[function.graph] = Scope(
            function.graph, 0, opsets, name, scope, len(scope.steps), function, scope.taken
        )
        inputs = [*op.operands, *[ABSENT] * len(function.graph.inputs)]
        body.path = (*scope.path, (len(scope.steps), ""))
        hand_over(scope, node.inputs, body, tuple(value.name for value in function.graph.inputs))
        self.walk_function(function, body, inputs, arguments_of(node, function))
        hand_over(body, tuple(value.name for value in function.graph.outputs), scope, node.outputs)
        return outputs_of(body)[: len(op.dtypes)]

    def walk_function(
        self, function: Function, body: Scope, inputs: Sequence[Fact], arguments: Arguments | None
    ) -> None:
        self.running.append(function)
        try:
            self.walk(body, inputs, arguments)
        finally:
            self.running.pop()


def _given_up(op: OpContext, reason: str) -> list[Fact]:
    op.events.append(Failure("not-analysed", f"`{op.spelling}` is past a limit: {reason}"))
    return unknown_results(op)
