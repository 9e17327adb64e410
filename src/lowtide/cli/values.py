"""Values on the command line: `2x3xf32=1.5` as `iree-run-module` writes them, or plainly `[1,2]` or `x.npy`."""

import ast
import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  It gives NumPy the names of its types.
import numpy as np

from lowtide.dialects.arith import FLOAT_DTYPES
from lowtide.errors import Error, check_replaceable, failing_to

MAX_SHOWN = 1024
DTYPES = {
    "i1": "bool",
    **{
        f"{sign}i{bits}": f"{'u' if sign == 'u' else ''}int{bits}"
        for sign in ("", "s", "u")
        for bits in (8, 16, 32, 64)
    },
    **FLOAT_DTYPES,
}
_TYPED = re.compile(rf"((?:\d+x)*)({'|'.join(DTYPES)})(?:=(.*))?", re.DOTALL)
_UNREADABLE = (OSError, EOFError, ValueError, TypeError, SyntaxError, OverflowError, MemoryError, RecursionError)


def parse(text: str, dtype: Any) -> Any:
    """Parses a value from the command line. `dtype` is the parameter's element type, if it has one."""
    try:
        if typed := _TYPED.fullmatch(text.strip()):
            return _typed([*map(int, typed[1].split("x")[:-1])], np.dtype(DTYPES[typed[2]]), typed[3] or "0")
        if text.startswith("@") or text.lower().endswith((".npy", ".npz")):
            array = _load(text.removeprefix("@"))
            is_raw = dtype is not None and array.dtype == np.dtype(f"V{np.dtype(dtype).itemsize}")  # As bf16 is saved.
            return array.view(dtype) if is_raw else array
        if text.startswith("zeros:"):
            _, shape, *named = text.split(":")
            return np.zeros([*map(int, shape.split("x"))], named[0] if named else dtype)
        value = ast.literal_eval(text)
        return np.array(value, dtype) if isinstance(value, list) else value
    except _UNREADABLE as error:
        forms = "a number, a list, zeros:SHAPE, 2x3xf32=VALUES or a .npy file"
        raise Error(f"cannot read the argument '{text[:80]}' as {forms}: {error}") from None


def _load(path: str) -> np.ndarray[Any, Any]:
    if path.lower().endswith(".npz"):
        raise Error(f"{path} is an archive of arrays, and an argument is one array; unzip it and name a .npy file")
    with open(path, "rb") as file:
        array: np.ndarray[Any, Any] = np.lib.format.read_array(file)
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def _typed(shape: list[int], dtype: np.dtype[Any], listed: str) -> Any:
    if listed.startswith("@"):
        return np.fromfile(listed[1:], dtype).reshape(shape)
    words = re.sub(r"[\[\],]", " ", listed).split()
    numbers = [
        int({"true": "1", "false": "0"}.get(word, word)) if dtype.kind in "biu" else float(word) for word in words
    ]
    if dtype.kind == "i":  # Integers have no sign, so 255 is a fine i8.
        half = 1 << 8 * dtype.itemsize - 1
        numbers = [n - 2 * half if half <= n < 2 * half else n for n in numbers]
    values = np.array(numbers, dtype)
    return np.full(shape, values[0], dtype) if len(values) == 1 else values.reshape(shape)


def show(value: Any, dtype: str) -> str:
    """Returns a value as text that `parse` reads, or abridged if it is too long."""
    array, name = np.asarray(value, dtype), next(name for name, each in DTYPES.items() if each == dtype)

    def listed(part: Any) -> str:
        if part.ndim > 1:
            return "".join(f"[{listed(row)}]" for row in part)
        return " ".join(str(int(x) if dtype == "bool" else x).removesuffix(".0") for x in part.reshape(-1))

    text = listed(array) if array.size <= MAX_SHOWN else listed(array.reshape(-1)[:MAX_SHOWN]) + " ..."
    return "".join(f"{size}x" for size in array.shape) + f"{name}={text if array.size else ''}"


def save(value: Any, path: Path, *, append: bool = False) -> None:
    """Writes a value as a .npy file if the path has that suffix, and otherwise as raw bytes."""
    with failing_to(f"write to {path}"), path.open("ab" if append else "wb") as file:
        np.save(file, value) if path.suffix == ".npy" else file.write(np.asarray(value).tobytes())


def save_all(named: Mapping[str, Any], folder: Path) -> None:
    """Writes a .npy file for each value. Those cannot say who wrote them, so the folder keeps their digests."""
    record, paths = folder / ".lowtide-saved", {folder / f"{name}.npy": value for name, value in named.items()}
    with failing_to(f"write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        ours = record.read_bytes().split() if record.exists() else []
        for path in paths:
            check_replaceable(path, lambda content: _digest(content) in ours, "--save to another folder")
        for path, value in paths.items():
            save(value, path)
            if (digest := _digest(path.read_bytes())) not in ours:
                with record.open("ab") as file:
                    file.write(digest + b"\n")


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
