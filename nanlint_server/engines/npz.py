"""Inputs and witnesses as NumPy's .npz files."""

import math
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nanlint_server.engines.base import is_float
from nanlint_server.errors import NanlintError
from nanlint_server.formats.atomic import replacing
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.kernels import KernelError, reserve


def load_npz(path: Path) -> dict[str, Array]:
    """The arrays by name. Nothing is unpickled, and a size is checked before its memory is taken."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy"): _member(archive, name, path) for name in archive.namelist()}
    except OSError as error:
        raise NanlintError(f"cannot read {path}: {error.strerror or error}") from None
    except zipfile.BadZipFile:
        raise NanlintError(
            f"{path} is not a .npz file, or is damaged; write one with `numpy.savez(file, NAME=array)`"
        ) from None


def _member(archive: zipfile.ZipFile, name: str, path: Path) -> Array:
    formats = np.lib.format
    try:
        with archive.open(name) as file:
            first = formats.read_magic(file) == (1, 0)
            shape, _, dtype = (formats.read_array_header_1_0 if first else formats.read_array_header_2_0)(
                file
            )
            if dtype.hasobject:
                raise ValueError("it holds pickled objects, which are never loaded")
            reserve(shape, dtype.itemsize)
            if math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
                raise ValueError("it is shorter than its shape")
            file.seek(0)
            return formats.read_array(file, allow_pickle=False)
    except Exception as error:  # a damaged header or stream fails in many ways
        cause = KernelError.of(error)
        raise NanlintError(f"cannot read `{name.removesuffix('.npy')}` in {path}: {cause}") from None


def save_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Unlike `numpy.savez`, it takes any name, keeps the path as given and never leaves half a file."""
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(array), allow_pickle=False)


def _storable(array: Array) -> Array:
    """The same values in a type that the format has."""
    dtype = dtypes.from_numpy(array.dtype)
    if dtype == dtypes.STRING:
        return array.astype(str)
    if dtype >= dtypes.BFLOAT16:
        return array.astype(np.float32 if is_float(array) else np.int8)
    return array
