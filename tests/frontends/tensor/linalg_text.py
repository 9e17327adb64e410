"""Writes a tensor program an op at a time, and computes what it should give with NumPy."""

from dataclasses import dataclass
from itertools import count

import ml_dtypes
import numpy as np

import lowtide

TYPES = {"f32": np.float32, "f64": np.float64, "bf16": ml_dtypes.bfloat16, "f16": np.float16, "i1": bool}
TYPES |= {f"i{bits}": np.dtype(f"int{bits}").type for bits in (8, 16, 32, 64)}
NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}


@dataclass
class Value:
    name: str
    array: np.ndarray
    type: str

    @property
    def shape(self):
        return self.array.shape

    @property
    def element(self):
        return NAMES[self.array.dtype]


class Program:
    def __init__(self, dynamic=()):
        """An axis is dynamic if its size is one of `dynamic`."""
        self.dynamic, self.arguments, self.lines, self._numbers = set(dynamic), [], [], count()
        self.sizes = []

    def type(self, shape, element):
        return "tensor<" + "".join(f"{'?' if n in self.dynamic else n}x" for n in shape) + f"{element}>"

    def fresh(self):
        return f"%v{next(self._numbers)}"

    def value(self, array):
        array = np.asarray(array)
        return Value(self.fresh(), array, self.type(array.shape, NAMES[array.dtype]))

    def argument(self, array):
        self.arguments.append(self.value(array))
        return self.arguments[-1]

    def constant(self, array):
        static = Program().type(array.shape, NAMES[array.dtype])
        self.lines.append(f'{(name := self.fresh())} = arith.constant dense<"0x{array.tobytes().hex()}"> : {static}')
        return self.op(array, f"tensor.cast {name} : {static} to {{}}")

    def op(self, array, text):
        """`{}` in the text stands for the result's type."""
        value = self.value(array)
        self.lines.append(f"{value.name} = {text.replace('{}', value.type)}")
        return value

    def scalar(self, number, type):
        self.lines.append(
            f"{(name := self.fresh())} = arith.constant {float(number) if 'f' in type else int(number)} : {type}"
        )
        return name

    def size(self, n):
        """As a list of sizes has it."""
        if n in self.dynamic and n not in self.sizes:
            self.sizes.append(n)
        return f"%n{n}" if n in self.dynamic else str(n)

    def empty(self, shape, element):
        sizes = ", ".join(self.size(n) for n in shape if n in self.dynamic)
        return self.op(np.zeros(shape, TYPES[element]), f"tensor.empty({sizes}) : {{}}")

    def fill(self, number, shape, element):
        text = f"linalg.fill ins({self.scalar(number, element)} : {element}) {self.outs(shape, element)} -> {{}}"
        return self.op(np.full(shape, number, TYPES[element]), text)

    def outs(self, shape, element):
        return listed("outs", self.empty(shape, element))

    def named(self, array, name, inputs, output, attributes=""):
        return self.op(
            array.astype(output.array.dtype),
            f"linalg.{name} {attributes} {listed('ins', *inputs)} {listed('outs', output)} -> {{}}",
        )

    def generic(self, array, loops, inputs, output, body):
        """Operands come with subscripts, as `(value, "i, j")`. The body has %a, %b .. and %out, and defines %r."""
        operands = [*inputs, output]
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({subscripts})>" for _, subscripts in operands)
        kinds = ", ".join('"parallel"' if loop in output[1].split(", ") else '"reduction"' for loop in loops)
        names = [*"abcd"[: len(inputs)], "out"]
        arguments = ", ".join(f"%{name}: {value.element}" for name, (value, _) in zip(names, operands))
        head = f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
        lists = f"{listed('ins', *(value for value, _ in inputs))} {listed('outs', output[0])}"
        region = f"{{ ^bb0({arguments}): {body} linalg.yield %r : {output[0].element} }}"
        return self.op(np.asarray(array).astype(output[0].array.dtype), f"{head} {lists} {region} -> {{}}")

    def text(self, *results):
        parameters = [f"{each.name}: {each.type}" for each in self.arguments] + [f"%n{n}: index" for n in self.sizes]
        types, body = ", ".join(each.type for each in results), "\n  ".join(self.lines)
        names = ", ".join(each.name for each in results)
        return f"func.func @main({', '.join(parameters)}) -> ({types}) {{\n  {body}\n  return {names} : {types}\n}}"

    def run(self, *results, through=lambda text: text):
        function = lowtide.compile(through(self.text(*results))).main
        given = [each.array.copy() for each in self.arguments]
        got = function(*given, *self.sizes)
        for after, before in zip(given, self.arguments):
            assert after.tobytes() == before.array.tobytes(), "an input has changed"
        return got if len(results) > 1 else [got]

    def check(self, *results):
        for got, result in zip(self.run(*results), results):
            assert (got.shape, got.dtype) == (result.shape, result.array.dtype)
            np.testing.assert_array_equal(got.astype(float), result.array.astype(float))


def listed(word, *values):
    return f"{word}({', '.join(x.name for x in values)} : {', '.join(x.type for x in values)})" if values else ""


def small(random, shape, element="f32"):
    """Whole numbers, whose sums and products are exact in any order."""
    return random.integers(-2, 3, shape).astype(TYPES[element])
