"""One set of inputs for each file or mapping that the user gives."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from nanlint_server.engines import sizes as dims
from nanlint_server.engines.demands import Demands
from nanlint_server.engines.input_set import Inputs, LazySets
from nanlint_server.engines.made_up_sets import stand_in_inputs
from nanlint_server.engines.npz import load_npz
from nanlint_server.engines.options import Given, InputOptions
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.engines.user_inputs import fit_user_inputs
from nanlint_server.errors import NanlintError


def without_folders(given: Sequence[Given]) -> list[Given]:
    """With each folder replaced by its .npz files."""
    return [
        item
        for each in given
        for item in (_files_in(each) if isinstance(each, Path) and os.path.isdir(each) else [each])
    ]


def _files_in(folder: Path) -> list[Path]:
    try:
        named = [path for path in folder.iterdir() if path.name.lower().endswith(".npz")]
    except OSError as error:
        raise NanlintError(f"cannot read {folder}: {error.strerror or error}") from None
    if files := sorted(path for path in named if not os.path.isdir(path)):
        return files
    raise NanlintError(f"the folder {folder} holds no .npz file")


class GivenSets(LazySets):
    """Refuses a bad file at once. Of several, none is kept in memory: each is read again when wanted."""

    def __init__(self, demands: Demands, options: InputOptions, stand_ins: StandIns) -> None:
        self._demands, self._options, self._stand_ins = demands, options, stand_ins
        self._given = without_folders(options.given)
        if not self._given:
            raise NanlintError("the list of inputs is empty")
        self._only = self._read(0) if len(self) == 1 else None
        for index in range(0 if self._only else len(self)):
            self._read(index)

    def __len__(self) -> int:
        return len(self._given)

    def make(self, index: int) -> Inputs:
        return self._only or self._read(index)

    def _read(self, index: int) -> Inputs:
        given, demands = self._given[index], self._demands
        if isinstance(given, Mapping):
            arrays, file, label = given, None, f"inputs[{index}]" * (len(self) > 1)
        else:
            arrays, file, label = load_npz(given), given, str(given)
        declared = [value for model in demands.models for value in model.graph.inputs]
        stored = {name for model in demands.models for name in model.graph.initializers}
        required = [value for value in demands.open if not value.is_weight and value.name not in stored]
        try:
            feeds, sizes = fit_user_inputs(arrays, declared, required, self._options.dims)
        except NanlintError as error:
            raise NanlintError(f"{label}: {error}" if label else str(error)) from None
        absent = [value for value in demands.open if value.is_weight and value.public_name not in feeds]
        feeds |= stand_in_inputs(demands, self._stand_ins, absent, next(dims.choices(absent, sizes)))
        return Inputs(feeds, sizes, self._options.seed, label=label, file=file)
