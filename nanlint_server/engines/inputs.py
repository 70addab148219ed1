"""The inputs of a job's runs: the user's own, or seeded ones that the graph accepts."""

from collections.abc import Callable, Sequence

from nanlint_server.engines.demands import Demands, Ranges
from nanlint_server.engines.given_sets import GivenSets
from nanlint_server.engines.input_set import Inputs
from nanlint_server.engines.made_up_sets import MadeUpSets
from nanlint_server.engines.options import InputOptions
from nanlint_server.engines.sizes import declared_dims, open_dims
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.errors import NanlintError
from nanlint_server.ir.graph import Model
from nanlint_server.settings.values import one_of

__all__ = ["Inputs", "Ranges", "input_sets"]


def input_sets(
    models: Sequence[Model],
    options: InputOptions,
    stand_ins: StandIns,
    ranges: Ranges | None = None,
    on_step: Callable[[], None] = lambda: None,
    try_sizes: bool = True,
) -> Sequence[Inputs]:
    """One set for each given file or mapping, or else for each combination of the flags that pick a branch.

    They suit all of `models`, which `stand_ins` has supplied. A bad file is refused here, but the arrays of a
    set are read or drawn each time that it is asked for.

    `ranges` takes the place of those in `options`. Finding valid sizes and indices may take a run, in which
    `on_step` is called after each op. Without `try_sizes`, the first choice of sizes is taken untried.
    """
    inputs = [value for model in models for value in model.graph.inputs]
    for name in options.ranges:
        _choose(name, [value.public_name for value in inputs], "input")
    demands = Demands(models, options.ranges if ranges is None else ranges)
    typed = [v for v in inputs if v.type and v.type.kind == "tensor" and v.type.dtype]
    if options.inputs is None:
        for name in options.dims:
            _choose(name, list(open_dims([*typed, *demands.open])), "dim")
        return MadeUpSets(demands, options, stand_ins, on_step, try_sizes)
    # Given arrays are held only against the dims as they are declared.
    for name in options.dims:
        _choose(name, list(declared_dims(typed)), "dim")
    return GivenSets(demands, options, stand_ins)


def _choose(name: str, names: list[str], what: str) -> None:
    if not names:
        raise NanlintError(
            f"unknown {what} `{name}`; the graph has no {'open dims' if what == 'dim' else 'inputs'}"
        )
    one_of(name, list(dict.fromkeys(names)), what)
