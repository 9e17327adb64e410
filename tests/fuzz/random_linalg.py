"""Random tensor programs. Their numbers are small and whole, so every result must equal NumPy's exactly."""

import math

import numpy as np
from linalg_text import Program, listed, small
from numpy.lib.stride_tricks import sliding_window_view

SIZES = (1, 1, 2, 3, 4, 4, 5, 6, 7, 8, 12, 16, 17, 24, 32, 33, 64, 70, 130)
MAX_ELEMENTS = 60_000
LONG, SHORT = (2049, 4100, 9000, 16_385, 33_000, 70_001), (1, 1, 2, 2, 3, 3)
"""Every fifth seed has axes that are longer than any block or helper buffer, beside very short ones."""
TARGETS = ("", "x86-64-v3", "x86-64-v2")
LARGEST = 200
"""bf16 holds every whole number up to this."""


def loops(rank):
    return [f"d{n}" for n in range(rank)]


def joined(items):
    return ", ".join(map(str, items))


class RandomProgram(Program):
    def __init__(self, seed, steps):
        """Each step has its own random numbers, so that the others stay much the same without it."""
        self.random = np.random.default_rng(seed)
        self.is_long = seed % 5 == 4
        self.lengths = (*SHORT, *SHORT, *LONG) if self.is_long else SIZES
        super().__init__(self.random.choice(self.lengths, self.pick([0, 0, 2, 8])).tolist())
        self.element = self.pick(["f32", "f32", "f64", "f64", "i32", "bf16"])
        self.pool = [self.source(self.shape(self.pick([1, 2, 2, 3, 3, 4])))]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        for step in steps:
            self.random = np.random.default_rng([seed, step])
            x = self.pool[-1] if self.random.random() < 0.75 else self.pick(self.pool)
            while (result := self.pick(moves)(x)) is None:
                pass
            self.pool.append(self.bounded(result))
        self.results = [self.pool[-1], *(self.pick(self.pool) for _ in range(self.pick([0, 0, 1, 2])))]

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def shape(self, rank, most=MAX_ELEMENTS):
        least, most = (LONG[0] if rank else 0, 4 * MAX_ELEMENTS) if self.is_long else (0, most)
        while not least <= math.prod(shape := [self.pick(self.lengths) for _ in range(rank)]) <= most:
            pass
        return shape

    def source(self, shape):
        return self.pick([self.argument, self.argument, self.constant])(small(self.random, shape, self.element))

    def like(self, shape):
        return self.pick([*(x for x in self.pool if x.shape == tuple(shape)), None]) or self.source(shape)

    def arith(self, name):
        names = {"add": ("addf", "addi"), "sub": ("subf", "subi"), "mul": ("mulf", "muli")}
        return (
            "arith."
            + {**names, "max": ("maximumf", "maxsi"), "min": ("minimumf", "minsi")}[name][self.element == "i32"]
        )

    def bounded(self, x):
        """In the program's own type, and small enough for the next step."""
        if x.element == self.element and np.abs(x.array.astype(float)).max(initial=0) <= 12:
            return x
        axes, kind = loops(x.array.ndim), x.element
        body = f"%t = {self.arith('min')} %a, {self.scalar(5, kind)} : {kind} "
        body += f"%{'r' if kind == self.element else 'u'} = {self.arith('max')} %t, {self.scalar(-4, kind)} : {kind}"
        body += f" %r = arith.truncf %u : {kind} to {self.element}" * (kind != self.element)
        output = self.empty(x.shape, self.element), joined(axes)
        return self.generic(x.array.astype(float).clip(-4, 5), axes, [(x, joined(axes))], output, body)

    def start(self, shape):
        """What a sum of products starts from."""
        element = "f32" if self.element == "bf16" else self.element
        return (
            self.like(shape) if element == self.element and self.random.random() < 0.2 else self.fill(0, shape, element)
        )

    def do_binary(self, x):
        axes, name = loops(x.array.ndim), self.pick(["add", "sub", "mul", "max"])
        kept = [int(n) for n in self.random.permutation(len(axes)) if self.random.random() < 0.8]
        kept = sorted(kept) if self.random.random() < 0.7 else kept
        y = self.like([x.shape[n] for n in kept])
        spread = y.array.transpose(np.argsort(kept)).reshape(
            [n if axis in kept else 1 for axis, n in enumerate(x.shape)]
        )
        function = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum}[name]
        inputs, output = (
            [(x, joined(axes)), (y, joined(axes[n] for n in kept))],
            (self.empty(x.shape, self.element), joined(axes)),
        )
        return self.generic(
            function(x.array, spread), axes, inputs, output, f"%r = {self.arith(name)} %a, %b : {self.element}"
        )

    def reduced(self, x, gone):
        axes, name = loops(x.array.ndim), self.pick(["add", "add", "max", "sub"])
        name = "max" if self.element == "bf16" and np.abs(x.array.astype(float)).sum(gone).max() > LARGEST else name
        wide, kept = x.array.astype(float), [axis for axis in range(len(axes)) if axis not in gone]
        start = (
            self.like(wide.sum(gone).shape)
            if self.random.random() < 0.3
            else self.fill(1, wide.sum(gone).shape, self.element)
        )
        first = start.array.astype(float)
        result = {
            "add": first + wide.sum(gone),
            "sub": first - wide.sum(gone),
            "max": np.maximum(first, wide.max(gone)),
        }[name]
        output, body = (start, joined(axes[n] for n in kept)), f"%r = {self.arith(name)} %out, %a : {self.element}"
        return self.generic(result, axes, [(x, joined(axes))], output, body)

    def do_reduce(self, x):
        gone = tuple(axis for axis in range(x.array.ndim) if self.random.random() < 0.4)
        return self.reduced(x, gone) if gone else None

    def do_normalise(self, x):
        if (rank := x.array.ndim) < 1:
            return None
        outer, axes = rank - self.pick([1, 1, min(rank, 2)]), loops(rank)
        total = self.bounded(self.reduced(x, tuple(range(outer, rank))))
        inputs, output = (
            [(x, joined(axes)), (total, joined(axes[:outer]))],
            (self.empty(x.shape, self.element), joined(axes)),
        )
        difference = x.array - total.array.reshape(total.shape + (1,) * (rank - outer))
        return self.generic(difference, axes, inputs, output, f"%r = {self.arith('sub')} %a, %b : {self.element}")

    def do_transpose(self, x):
        order = self.random.permutation(x.array.ndim).tolist()
        result = x.array.transpose(order)
        text = f"linalg.transpose {listed('ins', x)} {self.outs(result.shape, x.element)} permutation = {order}"
        return self.op(result, text) if len(order) > 1 else None

    def do_reshape(self, x):
        shape, rest = [], x.array.size
        for _ in range(self.pick([0, 1, 1, 2, 3])):
            shape.append(self.pick([n for n in range(1, min(rest, 140) + 1) if rest % n == 0]))
            rest //= shape[-1]
        shape = self.random.permutation([*shape, rest]).tolist()
        sizes = [self.size(n) if n in self.dynamic else self.scalar(n, "index") for n in shape]
        self.lines.append(
            f"{(name := self.fresh())} = tensor.from_elements {joined(sizes)} : tensor<{len(shape)}xindex>"
        )
        return self.op(
            x.array.reshape(shape), f"tensor.reshape {x.name}({name}) : ({x.type}, tensor<{len(shape)}xindex>) -> {{}}"
        )

    def window(self, x):
        spans = []
        for n in x.shape:
            start, step = (0, 1) if self.random.random() < 0.5 else (self.random.integers(n), self.pick([1, 1, 2, 3]))
            spans.append(slice(int(start), int(self.random.integers(start, n)) + 1 if start else n, step))
        lists = [each.start for each in spans], map(self.size, x.array[*spans].shape), [each.step for each in spans]
        return spans, " ".join(f"[{joined(each)}]" for each in lists)

    def do_slice(self, x):
        spans, lists = self.window(x)
        return self.op(x.array[*spans], f"tensor.extract_slice {x.name}{lists} : {x.type} to {{}}") if spans else None

    def do_update(self, x):
        spans, lists = self.window(x)
        if not spans:
            return None
        part, result = self.like(x.array[*spans].shape), x.array.copy()
        result[*spans] = part.array
        return self.op(result, f"tensor.insert_slice {part.name} into {x.name}{lists} : {part.type} into {{}}")

    def padded(self, x, widths, number):
        result, value = np.pad(x.array, widths, constant_values=number), self.scalar(number, x.element)
        low, high = zip(*widths)
        high = [self.scalar(n, "index") if size in self.dynamic else n for n, size in zip(high, result.shape)]
        region = f"{{ ^bb0({joined(f'%i{n}: index' for n in range(len(low)))}): tensor.yield {value} : {x.element} }}"
        return self.op(
            result, f"tensor.pad {x.name} low[{joined(low)}] high[{joined(high)}] {region} : {x.type} to {{}}"
        )

    def do_pad(self, x):
        widths = self.random.choice([0, 0, 1, 2], (x.array.ndim, 2)).tolist()
        return self.padded(x, widths, self.pick([0, 1])) if widths and x.array.size < MAX_ELEMENTS else None

    def do_concat(self, x):
        if not x.shape or x.array.size > MAX_ELEMENTS:
            return None
        axis = self.random.integers(x.array.ndim)
        others = [
            self.like([self.pick([n, 1, 3]) if k == axis else n for k, n in enumerate(x.shape)])
            for _ in range(self.pick([1, 2]))
        ]
        parts = [x, *others][:: self.pick([1, -1])]
        text = f"tensor.concat dim({axis}) {joined(p.name for p in parts)} : ({joined(p.type for p in parts)}) -> {{}}"
        return self.op(np.concatenate([each.array for each in parts], axis), text)

    def do_gather(self, x):
        if not x.shape:
            return None
        axis, axes = self.random.integers(x.array.ndim), loops(x.array.ndim)
        count = self.pick(SHORT if self.is_long else SIZES[:10])
        indices = self.argument(self.random.integers(x.shape[axis], size=count))
        result = x.array.take(indices.array, axis)
        body = "".join(
            f"%i{n} = {'arith.index_cast %a : i64 to' if n == axis else f'linalg.index {n} :'} index "
            for n in range(len(axes))
        )
        body += f"%r = tensor.extract {x.name}[{joined(f'%i{n}' for n in range(len(axes)))}] : {x.type}"
        return self.generic(
            result, axes, [(indices, axes[axis])], (self.empty(result.shape, x.element), joined(axes)), body
        )

    def do_contract(self, x):
        """Each axis is summed over, shared as a batch, or a row."""
        roles = [self.pick("kbmm") for _ in x.shape[:-1]] + [self.pick("kkkm")] * bool(x.shape)
        own = list("abcdefgh"[: len(roles)])
        sizes = dict(zip(own, x.shape)) | dict(zip("yz", self.shape(self.pick([0, 1, 1, 1, 2]), 200)))
        columns = [*sizes][len(own) :]
        other = self.random.permutation([c for c, role in zip(own, roles) if role != "m"] + columns).tolist()
        kept = [c for c, role in zip(own, roles) if role != "k"] + columns
        kept = self.random.permutation(kept).tolist() if self.random.random() < 0.2 else kept
        if (
            "k" not in roles
            or len(kept) > 5
            or max(math.prod(sizes[c] for c in each) for each in (other, kept)) > 4 * MAX_ELEMENTS
        ):
            return None
        y, start = self.like([sizes[c] for c in other]), self.start([sizes[c] for c in kept])
        formula = f"{''.join(own)},{''.join(other)}->{''.join(kept)}"
        result = np.einsum(formula, x.array.astype(float), y.array.astype(float), optimize=True) + start.array
        maps = joined(f"affine_map<({joined(sizes)}) -> ({joined(each)})>" for each in (own, other, kept))
        return self.named(np.asarray(result), "contract", [x, y], start, f"indexing_maps = [{maps}]")

    do_contract_again = do_contract

    def do_convolve(self, x):
        if x.array.ndim != 4:
            return self.source(self.shape(4, 8000)) if self.random.random() < 0.5 else None
        layout, kind = self.pick(["nchw", "nhwc"]), self.pick(["conv", "conv", "depthwise", "pool"])
        spatial = layout.index("h"), layout.index("w")
        if self.random.random() < 0.6:
            x = self.padded(x, [[self.pick([1, 1, 0, 2]) * (axis in spatial)] * 2 for axis in range(4)], 0)
        taps, strides, gaps = (
            [self.pick(each) for _ in spatial] for each in ([1, 2, 3, 3, 5], [1, 1, 2], [1, 1, 1, 2])
        )
        reach = [(n - 1) * gap + 1 for n, gap in zip(taps, gaps)]
        if any(n > x.shape[axis] for n, axis in zip(reach, spatial)):
            return None
        image = np.einsum(f"{layout}->nchw", x.array.astype(float))
        windows = sliding_window_view(image, reach, (2, 3))[:, :, :: strides[0], :: strides[1], :: gaps[0], :: gaps[1]]
        steps = f"{{strides = dense<{strides}> : vector<2xi64>, dilations = dense<{gaps}> : vector<2xi64>}}"
        if kind == "pool":
            result = np.einsum(f"nchw->{layout}", windows.max((4, 5)).clip(-1))
            return self.named(
                result,
                f"pooling_{layout}_max",
                [x, self.empty(taps, x.element)],
                self.fill(-1, result.shape, x.element),
                steps,
            )
        order = {
            "conv": {"nchw": "fcyx", "nhwc": self.pick(["yxcf", "fyxc"])},
            "depthwise": {"nchw": "cyx", "nhwc": "yxc"},
        }[kind][layout]
        filters = self.pick(SHORT if self.is_long else SIZES[:-1])
        sizes = {"f": filters, "c": image.shape[1], "y": taps[0], "x": taps[1]}
        weights, output = self.source([sizes[c] for c in order]), layout.replace("c", "f") if kind == "conv" else layout
        result = np.einsum(f"nchwyx,{order}->{output}", windows, weights.array.astype(float), optimize=True)
        name = f"{'depthwise_' * (kind != 'conv')}conv_2d_{layout}_{order.replace('yx', 'hw')}"
        return self.named(result + (start := self.start(result.shape)).array, name, [x, weights], start, steps)

    def do_loop(self, x):
        """Two tensors that change places, one of them changed in place."""
        if not x.shape:
            return None
        y, turns, zero, one = self.like(x.shape), self.pick([0, 1, 3]), self.scalar(0, "index"), self.scalar(1, "index")
        first, second, name, corner = x.array.copy(), y.array.copy(), self.fresh(), joined([zero] * x.array.ndim)
        for _ in range(turns):
            total = first + x.array
            total.flat[0] = second.flat[0]
            first, second = second, total
        self.lines.append(
            f"""{name}:2 = scf.for %i = {zero} to {self.scalar(turns, "index")} step {one}
    iter_args(%p = {x.name}, %q = {y.name}) -> ({x.type}, {x.type}) {{
    %total = {self.arith("add")} %p, {x.name} : {x.type}
    %corner = tensor.extract %q[{corner}] : {x.type}
    %changed = tensor.insert %corner into %total[{corner}] : {x.type}
    scf.yield %q, %changed : {x.type}, {x.type} }}"""
        )
        number = self.pick([0, 1])
        return self.op([first, second][number], f"tensor.cast {name}#{number} : {x.type} to {{}}")

    def do_branch(self, x):
        flag, y = self.argument(np.array(self.random.random() < 0.5)), self.like(x.shape)
        self.lines.append(f"{(name := self.fresh())} = tensor.extract {flag.name}[] : {flag.type}")
        yes = f"%d = {self.arith('sub')} {x.name}, {y.name} : {x.type} scf.yield %d : {x.type}"
        text = f"scf.if {name} -> {x.type} {{ {yes} }} else {{ scf.yield {x.name} : {x.type} }}"
        return self.op(x.array - y.array if flag.array else x.array, text)


def parts(seed):
    return list(range(1, 2 + seed % 9))


def show(seed, steps):
    return (program := RandomProgram(seed, steps)).text(*program.results)


def check(seed, steps):
    (program := RandomProgram(seed, steps)).check(*program.results)


FAST_PATHS = {
    "the micro-kernel": ("lowtide.columns",),
    "vectors": ("vector.broadcast", "vector.step"),
    "tiled transposes": ("memref.copy",),
}
