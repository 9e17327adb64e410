"""Builds a C program that calls one function of an exported library, on arrays that it reads from files."""

import subprocess

import numpy as np

import lowtide

PROGRAM = r"""
#include <stdio.h>
#include <stdlib.h>
#include "{prefix}.h"

static void *from_file(const char *path, size_t size) {{
  void *data = malloc(size);
  if (fread(data, 1, size, fopen(path, "rb")) != size) exit(2);
  return data;
}}

int main(void) {{
  int status = 0;
  {before}
  if (status || (status = {symbol}({arguments}))) return fprintf(stderr, "%s\n", {prefix}_error(status)), 1;
  {after}
  return 0;
}}
"""


def build(library, name, arrays, has_context=False):
    """Returns the path of the program. In the library's folder, it prints the bytes of the first result."""
    folder, prefix, function = library.parent, library.stem, lowtide.load(library)[name]
    before, arguments = [], []
    if has_context:
        before, arguments = [f"{prefix}_context *context; status = {prefix}_context_create(&context);"], ["context"]
    for n, (parameter, array) in enumerate(zip(function.inputs, arrays, strict=True)):
        array.tofile(folder / f"input{n}.bin")
        sizes = [str(size) for size, fixed in zip(array.shape, parameter.shape) if fixed is None]
        arguments += [f'from_file("input{n}.bin", {array.nbytes})', *sizes]
    for n, (title, result) in enumerate(zip(function.output_names, function.outputs)):
        size = np.dtype(result.dtype).itemsize
        if result.is_dynamic:
            before.append(f"{prefix}_{name}_{title} result{n};")
        else:
            before.append(f"void *result{n} = malloc({result.count * size});")
        arguments.append(f"&result{n}" if result.is_dynamic else f"result{n}")
    first = function.outputs[0]
    sizes = [f"result0.shape[{axis}]" for axis in range(len(first.shape))] if first.is_dynamic else [str(first.count)]
    data = "result0.data" if first.is_dynamic else "result0"
    after = f"fwrite({data}, {np.dtype(first.dtype).itemsize}, {' * '.join(sizes)}, stdout);"
    fields = {"before": "\n  ".join(before), "arguments": ", ".join(arguments), "after": after}
    (folder / "main.c").write_text(PROGRAM.format(prefix=prefix, symbol=f"{prefix}_{name}", **fields))
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", library, "-o", "main"], cwd=folder, check=True)
    return folder / "main"


def call(library, name, arrays, has_context=False):
    """Returns the elements of the function's first result, which must be of f32."""
    output = subprocess.check_output([build(library, name, arrays, has_context)], cwd=library.parent)
    return np.frombuffer(output, np.float32)
