"""Writes the C header that declares a compiled library's functions."""

import re
from collections.abc import Sequence

import numpy as np

from lowtide.frontends.tensor.library.source import Source
from lowtide.runtime.abi import Parameter
from lowtide.runtime.manifest import FORMAT, Manifest, Signature

FIRST_LINE = "/* Written by `lowtide compile`."
_FLOATS = {"float32": "float", "float64": "double", "bool": "bool"}
_KEYWORDS = """
    alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const constexpr continue
    decltype default delete do double else enum errno explicit export extern false float for friend goto if inline int
    linux long mutable namespace new noexcept not nullptr operator or private protected public register requires
    restrict return short signed sizeof static struct switch template this throw true try typedef typeid typename
    typeof union unix unsigned using virtual void volatile while xor
    and_eq char8_t char16_t char32_t co_await co_return co_yield complex const_cast consteval constinit dynamic_cast
    imaginary noreturn not_eq or_eq reinterpret_cast static_assert static_cast stderr stdin stdout thread_local
    typeof_unqual wchar_t xor_eq
"""
"""The words that C, C++ or their usual macros take."""
_RESERVED = re.compile(r"u?int\d+_t|I|[A-Z][A-Z\d_]+|_[A-Z_]\w*")
"""This matches the header's own types, and names that are spelled as macros are."""


def identifier(text: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", text, flags=re.ASCII)


def own_names(prefix: str, has_context: bool) -> set[str]:
    """Returns the names in C that a library has besides those of its functions."""
    names = ["error", "lowtide_status", *(["context", "context_create", "context_free"] if has_context else [])]
    return {f"{prefix}_{name}" for name in names}


def _c_type(parameter: Parameter) -> str:
    """Returns the C type of a parameter's elements. A narrow float is passed as an unsigned integer of its bits."""
    dtype = np.dtype(parameter.dtype)
    return _FLOATS.get(dtype.name) or (f"{dtype.name}_t" if dtype.kind in "iu" else f"uint{8 * dtype.itemsize}_t")


def _remark(parameter: Parameter) -> str:
    sizes = "".join(f"{'?' if size is None else size} x " for size in parameter.shape or ())
    return f" /* {sizes}{parameter.dtype} */"


def _fresh(name: str, taken: set[str]) -> str:
    name = identifier(name)
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _declaration(function: Signature, context: str | None, conditions: Sequence[str], declared: set[str]) -> str:
    """`declared` has the names at the header's top level, and gains the function's types and macros."""
    types, counts = {}, {}
    for name, each in function.outputs.items():
        if each.is_dynamic:
            types[name] = _fresh(f"{function.symbol}_{name}", declared)
        elif each.shape:
            counts[name] = _fresh(f"{function.symbol}_{name}_count", declared)
    taken = {*declared, "context"}

    def fresh(name: str) -> str:
        name = identifier(name) or "_"
        return _fresh(f"{name}_" if _RESERVED.fullmatch(name) else name, taken)

    lines = [f"/* {condition.replace('*/', '* /').replace('/*', '/ *')} */" for condition in conditions]
    records, parameters = [], [f"{context} *context"] if context else []
    for name, each in function.inputs.items():
        type = f"{_c_type(each)} " if each.shape is None else f"const {_c_type(each)} *"
        axes = (axis for axis, size in enumerate(each.shape or ()) if size is None)
        parameters += [f"{type}{fresh(name)}{_remark(each)}", *(f"int64_t {fresh(f'{name}_size{n}')}" for n in axes)]
    for name, each in function.outputs.items():
        type = types.get(name) or _c_type(each)
        parameters += [f"{type} *{fresh(name)}{_remark(each)}"]
        if each.is_dynamic:
            records += [f"typedef struct {{ {_c_type(each)} *data; int64_t shape[{len(each.shape or ())}]; }} {type};"]
        elif each.shape:
            records += [f"#define {counts[name]} {each.count}"]
    listed = ",".join(f"\n    {parameter}" for parameter in parameters) or "void"
    return "\n".join([*records, *lines, f"int {function.symbol}({listed});\n"])


def _context(name: str) -> str:
    return f"""/* A context holds the buffers that the functions update. Only one thread may use it at a time. */
typedef struct {name} {name};
int {name}_create({name} **context);
void {name}_free({name} *context);
"""


def header(manifest: Manifest, source: Source) -> str:
    context = f"{manifest.prefix}_context" if manifest.has_context else None
    declared = {*_KEYWORDS.split(), *own_names(manifest.prefix, manifest.has_context)}
    declared |= {each.symbol for each in manifest.functions.values()}
    functions = [
        _declaration(each, context, source.functions[name].conditions, declared)
        for name, each in manifest.functions.items()
    ]
    declarations = "\n".join([*([_context(context)] if context else []), *functions])
    return f"""{FIRST_LINE} The library's format is {FORMAT}.
 *
 * Arrays are dense and in row-major order, and a result must not overlap any other array. You provide the memory
 * for a result of a fixed shape. For any other, the function fills in a record, and you free() its data.
 * A function gives 0, or a status that {manifest.prefix}_error explains. Any threads may call it at once.
 */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
const char *{manifest.prefix}_error(int status);

#ifdef __cplusplus
}}
#endif
"""
