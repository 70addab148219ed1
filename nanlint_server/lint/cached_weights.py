"""External weights for a process that lints one file again and again."""

import os
from pathlib import Path

from nanlint_server import limits
from nanlint_server.errors import NanlintError
from nanlint_server.formats.weights import Weights, version_of
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.mapped import map_behind
from nanlint_server.ir.types import Tensor


class CachedWeights:
    """Looks each tensor up once, so that a keystroke costs no look-up on the disk.

    It leaves no file mapped, since Windows would refuse the next export. What the facts keep is copied. A
    larger weight is forgotten once it is scanned, and is mapped again for whoever asks.
    """

    def __init__(self, model: Path) -> None:
        self._weights = Weights(model.parent, keeps_maps=False, model=model)
        self._model, self._real_model = model, os.path.realpath(model)
        self._found: dict[object, Array | str | None] = {}
        self._versions: dict[str, tuple[int, ...]] = {}
        self._absent: set[str] = set()  # locations; `changed` tells when such a file comes
        self._refused: set[str] = set()  # locations that lead outside; a file may take the place of a link

    def __call__(self, tensor: Tensor) -> Array | None:
        external = tensor.external or {}
        location = external.get("location", "")
        if location in self._absent:
            return None
        key = tensor.dtype, tensor.shape, *external.items()
        if key not in self._found:
            try:
                # Not the real path: a link may be pointed at another file.
                path = os.path.join(self._model.parent, location)
                if path not in self._versions:
                    if self._is_allowed(location):
                        self._versions[path] = version_of(path)
                    else:
                        self._refused.add(location)
                array = self._weights(tensor)
                if array is None and not self._versions.get(path):
                    self._absent.add(location)
            except NanlintError as error:
                self._found[key] = str(error)
            else:
                if array is not None and map_behind(array):
                    if array.size > limits.FOLD_ELEMENTS:
                        return array
                    array = array.copy()
                self._found[key] = array
        found = self._found[key]
        if isinstance(found, str):
            raise NanlintError(found)
        return found

    def changed(self) -> bool:
        if os.path.realpath(self._model) != self._real_model or any(
            map(self._is_allowed, list(self._refused))
        ):
            return True
        return any(version_of(path) != version for path, version in list(self._versions.items()))

    def _is_allowed(self, location: str) -> bool:
        try:
            self._weights.path_of({"location": location})
        except NanlintError:
            return False
        return True

    @property
    def sought(self) -> set[Path]:
        return self._weights.sought
