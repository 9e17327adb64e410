"""Writes the C header that declares a compiled library's functions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lowtide.runtime.abi import Parameter

FIRST_LINE = "/* Written by `lowtide compile`."
_FLOATS = {"float32": "float", "float64": "double", "bool": "bool"}


def identifier(text: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", text, flags=re.ASCII)


@dataclass(frozen=True)
class Prototype:
    inputs: Sequence[Parameter]
    outputs: Sequence[Parameter]


def _c_type(parameter: Parameter) -> str:
    """Returns the C type of a parameter's elements. A narrow float is passed as an unsigned integer of its bits."""
    dtype = np.dtype(parameter.dtype)
    return _FLOATS.get(dtype.name) or (f"{dtype.name}_t" if dtype.kind in "iu" else f"uint{8 * dtype.itemsize}_t")


def _remark(parameter: Parameter) -> str:
    sizes = "".join(f"{'?' if size is None else size} x " for size in parameter.shape or ())
    return f" /* {sizes}{parameter.dtype} */"


def _declaration(name: str, function: Prototype) -> str:
    records, parameters = [], []
    for n, each in enumerate(function.inputs):
        type = f"{_c_type(each)} " if each.shape is None else f"const {_c_type(each)} *"
        parameters += [f"{type}arg{n}{_remark(each)}"]
        parameters += [f"int64_t arg{n}_size{axis}" for axis, size in enumerate(each.shape or ()) if size is None]
    for n, each in enumerate(function.outputs):
        type = f"{name}_result{n}" if each.is_dynamic else _c_type(each)
        parameters += [f"{type} *result{n}{_remark(each)}"]
        if each.is_dynamic:
            records += [
                f"typedef struct {{ {_c_type(each)} *data; int64_t shape[{len(each.shape or ())}]; }} {type};\n"
            ]
    listed = ",".join(f"\n    {parameter}" for parameter in parameters) or "void"
    return f"{''.join(records)}int {name}({listed});\n"


def header(functions: Mapping[str, Prototype], error_function: str) -> str:
    declarations = "\n".join(_declaration(*pair) for pair in functions.items())
    return f"""{FIRST_LINE}
 *
 * Arrays are dense and in row-major order, and a result must not overlap any other array. You provide the memory
 * for a result of a fixed shape. For any other, the function fills in a record, and you free() its data.
 * A function gives 0, or a status that {error_function} explains. Any threads may call it at once.
 */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
const char *{error_function}(int status);

#ifdef __cplusplus
}}
#endif
"""
