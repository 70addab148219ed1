"""Writes the inputs that show the findings."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nanlint_server.engines.npz import save_npz
from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import syntax_for
from nanlint_server.formats.onnx_binary.serialized import serialized_for
from nanlint_server.jobs.probe.result import Witness


def check_destination(path: Path) -> None:
    """Refuses before the search, whose result would otherwise be lost."""
    if syntax_for(path) or (serialized_for(path) and os.path.exists(path)):
        raise NanlintError(f"the witness is a .npz file, and {path} has the name of a graph")
    if os.path.isdir(path):
        raise NanlintError(f"cannot write {path}: it is a folder")
    if not os.path.isdir(path.parent):
        raise NanlintError(f"cannot write {path}: there is no folder {path.parent}")


def write_witnesses(path: Path, witnesses: Sequence[Witness]) -> None:
    """The first goes to `path`. The nth, if its input is another, gets `-n` before the extension."""
    written = False
    for number, witness in enumerate(witnesses, 1):
        if witness.file is None:  # findings on one input share a witness
            arrays = {name: fed for name, fed in witness.feeds.items() if fed is not None}
            target = path.with_name(f"{path.stem}-{number}{path.suffix}") if written else path
            try:
                save_npz(target, {name: np.asarray(fed) for name, fed in arrays.items()})
            except ValueError:
                raise NanlintError(f"cannot write {target}: a .npz file holds only tensors") from None
            witness.file, written = target, True
