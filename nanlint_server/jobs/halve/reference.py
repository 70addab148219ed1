"""The float32 model that the half one must agree with, and its runs on the samples."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from nanlint_server.advice import advice, option
from nanlint_server.engines.base import Feeds, RunError
from nanlint_server.engines.inputs import Inputs
from nanlint_server.errors import NanlintError
from nanlint_server.ir.graph import Model
from nanlint_server.jobs.halve.dataflow import Dataflow
from nanlint_server.jobs.halve.ends import InputRanges
from nanlint_server.jobs.halve.proving import Prover
from nanlint_server.jobs.halve.repairs import Repaired, with_epsilons, with_masks, without_clamps
from nanlint_server.jobs.halve.samples import NotFinite, SampleRun, Samples, at_range_ends, with_left_padding
from nanlint_server.jobs.halve.subject import HalveSubject


class FloatReference:
    """Raises NanlintError if the model is not finite in float32. One that was half is repaired first."""

    def __init__(
        self,
        subject: HalveSubject,
        model: Model,
        sets: Sequence[Inputs],
        prover: Prover,
        on_step: Callable[[], None],
    ) -> None:
        self.subject, self.sets, self.prover, self.on_step = subject, sets, prover, on_step
        self.take(model)
        if subject.was_half and (repaired := with_epsilons(self.flow)):
            self.repair(repaired)
        if subject.was_half and (repaired := without_clamps(self.flow, prover.envelopes(self.analysis))):
            self.repair(repaired)
        try:
            # A mask of -Inf that does no harm may be meant, so it is only changed once it has done some.
            if subject.was_half and (repaired := with_masks(self.flow)):
                try:
                    self.run(is_strict=True)
                    return
                except NotFinite:
                    self.repair(repaired)
            self.run(is_strict=False)
        except NotFinite as fault:
            raise NanlintError(
                f"{subject.source.name} is not finite in float32, so it cannot be halved: {fault}"
            ) from None

    def take(self, model: Model) -> None:
        self.model, self.analysis = model, self.prover.analyze(model)
        self.flow = Dataflow(self.analysis)

    def repair(self, repaired: Repaired) -> None:
        self.take(repaired[0])
        self.subject.repairs.append(repaired[1])

    def run(self, is_strict: bool) -> None:
        """A model need not take padding on the left, unless `is_strict`."""
        self.samples, self.expected = Samples(), list[list[Any]]()
        for inputs in self.sets:
            place = f" (on {inputs.label or 'made-up inputs'})" * bool(inputs.label or inputs.generated)
            try:
                self.expected.append(self.run_one(inputs.feeds))
            except RunError as error:
                sizes = advice("`--dim`", "`dims`")
                remedy = f"; give sizes with {sizes}, or samples with {option('--inputs')}" * bool(
                    inputs.generated
                )
                raise NanlintError(f"{self.subject.source.name}: {error}{place}{remedy}") from None
            except NotFinite as fault:
                raise NotFinite(f"{fault}{place}") from None
        self.refuse_stored_nan()
        work = self.samples.work.copy()
        for feeds in with_left_padding(self.sets[0].feeds):
            with suppress(RunError, *[NotFinite] * (not is_strict)):
                self.run_one(feeds)
        self.samples.work = work

    def run_one(self, feeds: Feeds) -> list[Any]:
        return self.run_into(self.samples, feeds)

    def run_into(self, samples: Samples, feeds: Feeds) -> list[Any]:
        return SampleRun(self.model, samples, self.flow.constants, self.prover.half_sums).run(
            feeds, self.on_step
        )

    def measure_range_ends(self, ranges: InputRanges) -> None:
        """Raises the peaks. The user has said that inputs get that far, even if the samples do not."""
        seen = Samples()
        for feeds in at_range_ends(self.sets[0].feeds, ranges):
            with suppress(RunError, NotFinite):
                self.run_into(seen, feeds)
        for peaks, new in ((self.samples.peaks, seen.peaks), (self.samples.sum_peaks, seen.sum_peaks)):
            peaks |= {name: peak for name, peak in new.items() if peaks.get(name, 0) < peak < math.inf}

    def refuse_stored_nan(self) -> None:
        """The samples may miss the row of a table that holds one."""
        root, flow = self.analysis.root, self.flow
        for output in root.graph.outputs:
            for name in (taint.origin.name for taint in root.fact(output.name).taints):
                if name in flow.constants and flow.fact(name).bounds.nan:
                    reader = flow.readers[name][0].node
                    raise NotFinite(
                        f"the weight `{name}` holds NaN, which `{reader.value}` ({reader.spelling}) can "
                        f"pass on to the output `{output.name}`"
                    )

    def runs(self) -> Iterator[tuple[Feeds, list[Any]]]:
        return zip((each.feeds for each in self.sets), self.expected, strict=True)
