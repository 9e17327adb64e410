"""Runs the samples of PyTorch's `op_db` through `torch.compile`, and compares with eager.

A case is a sample of an op in one dtype, changed by one variant, with static or dynamic shapes, and with or without its
backward pass. Where eager raises, so must the compiled function. A difference that `backend="aot_eager"` has too comes
from PyTorch's tracing, before any back end, and is counted apart.
"""

import faulthandler
import gc
import json
import logging
import math
import multiprocessing
import os
import random
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import click
import torch
from extra_ops import EXTRA_OPS
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten
from torch_tools import backend

from lowtide.frontends.pytorch import partition
from lowtide.frontends.pytorch.lowerings import TABLE
from lowtide.frontends.pytorch.plan import Fallback
from lowtide.frontends.pytorch.tracing.decompositions import decompositions

OPS = {op.full_name: op for op in (*database.op_db, *EXTRA_OPS) if "jiterator" not in op.name}
DTYPES = ("float32", "bfloat16", "int64", "bool")
VARIANTS = ("plain", "strided", "nonfinite", "empty", "error")
WITNESSES = Path(__file__).with_name("witnesses.txt")
PATIENCE = 120
"""The seconds after which a case counts as a hang."""
UNSET = (
    "empty",
    "empty_like",
    "empty_strided",
    "empty_permuted",
    "new_empty",
    "new_empty_strided",
    "resize_",
    "resize_as_",
)
"""The ops whose elements are not defined."""
TIES = ("topk", "kthvalue", "median", "nanmedian")
"""The ops for which PyTorch does not say which of several equal elements they point to."""


class Case(NamedTuple):
    op: str
    dtype: str
    sample: int
    variant: str = "plain"
    shapes: str = "static"
    passes: str = "forward"

    def __str__(self):
        return ":".join(map(str, self))

    @staticmethod
    def parse(text):
        op, dtype, sample, *rest = text.split(":")
        return Case(op, dtype, int(sample), *rest)


@dataclass
class Outcome:
    fault: str = ""
    is_upstream: bool = False
    is_whole: bool | None = None
    """None if eager raised."""
    rows: set = field(default_factory=set)
    left: set = field(default_factory=set)


@cache
def samples(name, dtype, variant):
    torch.manual_seed(0)
    op, found = OPS[name], []
    try:
        if variant == "error":
            found += (each.sample_input for each in op.error_inputs("cpu"))
        else:
            found += op.sample_inputs("cpu", getattr(torch, dtype), set_seed=False)
    except Exception:  # The op has no such samples, or no more.
        pass
    return found


def cases(name, dtypes, limit=None, seed=0):
    """Gives every case of an op, or for each dtype a seeded choice, of which the first in f32 is as plain as can be."""
    rng, op = random.Random(f"{name}{seed}"), OPS[name]
    for dtype in dtypes:
        is_supported = getattr(torch, dtype) in op.supported_dtypes("cpu")
        has_slopes = (
            op.supports_autograd and "float" in dtype and getattr(torch, dtype) in op.supported_backward_dtypes("cpu")
        )
        numbers = range(len(samples(name, dtype, "plain")))
        variants = [each for each in VARIANTS[:-1] if "float" in dtype or each != "nonfinite"]
        settings = product(numbers, variants, ("static", "dynamic"), ("forward", "backward")[: 1 + has_slopes])
        found = (
            [Case(name, dtype, *each) for each in settings] if is_supported else [Case(name, dtype, n) for n in numbers]
        )
        errors = [
            Case(name, dtype, n, "error") for n in range(len(samples(name, dtype, "error")) * (dtype == dtypes[0]))
        ]
        if limit is None:
            yield from found + errors
            continue
        first = [Case(name, dtype, rng.choice(numbers))] if numbers and dtype == "float32" else []
        count = limit * (2 if dtype == "float32" else 1) if is_supported else 1
        yield from [*first, *rng.sample(found, min(count, len(found))), *rng.sample(errors, min(limit, len(errors)))]


# Inputs


def _varied(op, leaves, variant, rng):
    """The weights of a convolution stay finite: eager's own kernels disagree on whether they multiply the padding."""
    tensors = [x for x in leaves if torch.is_tensor(x)]
    emptied = rng.choice([size for x in tensors for size in x.shape] or [0])

    def vary(x):
        if x.layout != torch.strided or x.is_nested:
            return x
        if variant == "strided" and x.dim():
            order = rng.sample(range(x.dim()), x.dim())
            room = torch.stack([x.permute(order)] * rng.choice([1, 2]), -1)
            return room.contiguous()[..., -1].permute([*map(order.index, range(x.dim()))])
        if (
            variant == "nonfinite"
            and x.is_floating_point()
            and x.numel()
            and (x is tensors[0] or (rng.random() < 0.5 and ".conv" not in op))
        ):
            x = x.clone(memory_format=torch.contiguous_format)
            for _ in range(rng.choice([1, 3])):
                x.view(-1)[rng.randrange(x.numel())] = rng.choice([math.nan, math.inf, -math.inf, 0.0, -0.0])
        if variant == "empty":
            return x[tuple(slice(0 if size == emptied else None) for size in x.shape)].clone()
        return x

    return [vary(x) if torch.is_tensor(x) else x for x in leaves]


def _copy(x, needs_slope, dtype=None):
    """Keeps the strides and the whole storage."""
    x = x.detach()
    if x.layout == torch.strided and not x.is_nested and not x.is_conj() and not x.is_neg():
        whole = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).clone()
        whole = whole.to(dtype) if dtype and x.is_floating_point() else whole
        x = whole.as_strided(x.shape, x.stride(), x.storage_offset()).detach()
    return x.requires_grad_(needs_slope and x.is_floating_point())


def _run(function, tensors, slopes_of, dtype=None):
    """Gives the results, the inputs afterwards and their gradients; or the exception."""
    inputs = [_copy(x, n in slopes_of, dtype) for n, x in enumerate(tensors)]
    torch.manual_seed(0)
    try:
        results = tree_leaves(function(*inputs))
        moving = [x for x in results if torch.is_tensor(x) and x.requires_grad]
        slopes = [torch.linspace(-1, 2, x.numel()).bfloat16().to(x.dtype).view(x.shape) for x in moving]
        wanted = [x for x in inputs if x.requires_grad]
        found = torch.autograd.grad(moving, wanted, slopes, materialize_grads=True) if moving and slopes_of else ()
        return tree_map_only(torch.Tensor, torch.detach, [*results, *inputs, *found])
    except Exception as error:
        return error


# Comparing


def _difference(got, want, exact):
    """Floats must be near eager's, or no further from the result in f64 than eager's are."""
    if not torch.is_tensor(want):
        return "" if got == want or (got != got and want != want) else f"{got} is not {want}"
    if not torch.is_tensor(got) or (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{getattr(got, 'dtype', got)} {getattr(got, 'shape', '')} is not {want.dtype} {want.shape}"
    got, want = got.to_dense(), want.to_dense()
    if not (want.is_floating_point() or want.is_complex()):
        wrong = got != want
    else:
        wide = torch.complex128 if want.is_complex() else torch.float64
        rtol = {1: 0, 2: 1.6e-2}.get(want.dtype.itemsize // (1 + want.is_complex()), 2e-5)
        got, want = got.to(wide), want.to(wide)
        sizes = want[want.isfinite()].abs()
        close = partial(
            torch.isclose, got, rtol=rtol, atol=rtol * sizes.mean().item() if len(sizes) else 0, equal_nan=True
        )
        wrong = ~close(want)
        if wrong.any() and torch.is_tensor(precise := exact()) and precise.shape == want.shape:
            precise = precise.to_dense().to(wide)
            slack = (want - precise).abs().nan_to_num(0, 0).max()
            wrong &= ~(close(precise) | (((got - precise).abs() <= 2 * slack) & want.isfinite()))
    return (
        f"{int(wrong.sum())} of {wrong.numel()} differ: {got[wrong][:4].tolist()} for {want[wrong][:4].tolist()}"
        if wrong.any()
        else ""
    )


def _points_to(x, values, indices):
    """Gives whether the values are at those indices, along some axis."""
    x = torch.atleast_1d(x)
    for axis, length in enumerate(x.shape):
        shape = (*x.shape[:axis], -1, *x.shape[axis + 1 :])
        fits = values.numel() % (x.numel() // length) == 0 and indices.max() < length
        if fits and not _difference(x.gather(axis, indices.reshape(shape)), values.reshape(shape), list):
            return True
    return False


def _fault(op, got, want, exact):
    if isinstance(want, Exception) or isinstance(got, Exception):
        if isinstance(want, Exception):
            return "" if isinstance(got, Exception) else f"it did not raise {want!r}"
        return "it raised " + "".join(traceback.format_exception(getattr(got, "inner_exception", got))[-3:])
    if op.name in UNSET:
        got, want = ([torch.zeros_like(x) for x in side] for side in (got, want))
    if op.name in ("var_mean", "std_mean"):  # Eager's running mean of an infinity is NaN, unless that comes last.
        got[1], want[1] = (side[1].masked_fill(side[1].isinf(), math.nan) for side in (got, want))
    if op.name in TIES and len(want) > 2 and want[1].dtype is torch.int64 and not torch.equal(got[1], want[1]):
        got, want = (got[:1], want[:1]) if _points_to(want[2], *got[:2]) else (got, want)
    if len(got) != len(want):
        return f"it gave {len(got)} values for {len(want)}"
    faults = (
        _difference(x, y, lambda n=n: isinstance(exact(), list) and exact()[n])
        for n, (x, y) in enumerate(zip(got, want))
    )
    return next((f"value {n}: {fault}" for n, fault in enumerate(faults) if fault), "")


def _watch(stack, outcome):
    """Notes the rows that are used, and the ops that are left to PyTorch."""
    lower, table = partition.lower, decompositions()

    def noting(target, rule, *arguments, **options):
        result = rule(*arguments, **options)
        outcome.rows.update([str(target)] if result is not NotImplemented else [])
        return result

    def left(nodes, plan, strict):
        targets = (nodes[step.node].target for step in plan if isinstance(step, Fallback) and step.reason)
        outcome.left.update(map(str, targets))
        outcome.left.update(
            "random" for step in plan if isinstance(step, Fallback) and partition.is_random(nodes[step.node])
        )
        outcome.is_whole = True

    stack.enter_context(
        patch.object(partition, "lower", lambda f, node, *rest: noting(node.target, lower, f, node, *rest))
    )
    stack.enter_context(patch.dict(table, {op: partial(noting, op, rule) for op, rule in table.items()}))
    stack.enter_context(patch.object(backend, "_report", left))
    stack.enter_context(patch.object(backend.cache, "cached", lambda key, build: build()))


def check(case, before_compiling=list):
    op, outcome = OPS[case.op], Outcome()
    sample = samples(case.op, case.dtype, "error" if case.variant == "error" else "plain")[case.sample]
    leaves, tree = tree_flatten((sample.input, sample.args, sample.kwargs))
    leaves = _varied(case.op, leaves, case.variant, random.Random(str(case[:4])))
    places = [n for n, x in enumerate(leaves) if torch.is_tensor(x)]
    tensors, call = [leaves[n] for n in places], op.op
    first, rest, options = tree_unflatten(
        [_Slot(places.index(n)) if n in places else x for n, x in enumerate(leaves)], tree
    )
    scope = {"call": call}
    spelled = f"call(*{_spelled((first, *rest), scope)}, **{_spelled(options, scope)})"
    function = eval(f"lambda {', '.join(f'x{n}' for n in range(len(places)))}: {spelled}", scope)
    slopes_of = _differentiable(function, tensors) if case.passes == "backward" else ()

    def compiled(name):
        torch.compiler.reset()
        torch._dynamo.utils.counters.clear()
        return _run(torch.compile(function, backend=name, dynamic=case.shapes == "dynamic"), tensors, slopes_of)

    with ExitStack() as stack:
        stack.enter_context(patch.object(database, "wrapper_set_seed", _just_call))
        caught = stack.enter_context(warnings.catch_warnings(record=True))
        warnings.simplefilter("always")
        want, exact = (
            _run(function, tensors, slopes_of),
            cache(lambda: _run(function, tensors, slopes_of, torch.float64)),
        )
        before_compiling()
        _watch(stack, outcome)
        outcome.fault = _fault(op, got := compiled("lowtide"), want, exact)
        outcome.left.update(
            ["a graph break"] * bool(torch._dynamo.utils.counters["graph_break"] or not outcome.is_whole)
        )
        outcome.is_whole = None if isinstance(want, Exception) else not outcome.left
        if outcome.fault:
            theirs = compiled("aot_eager")
            outcome.is_upstream = bool(_fault(op, theirs, want, exact)) and not _fault(op, got, theirs, exact)
        outcome.fault += "".join(str(each.message) for each in caught if "its own code stopped" in str(each.message))
    outcome.rows = set() if outcome.is_whole is None or outcome.fault else outcome.rows
    return outcome


def _just_call(op, *arguments, **options):
    return op(*arguments, **options)


@dataclass
class _Slot:
    number: int


def _spelled(x, scope):
    """Writes an argument as Python. A whole number is a global, which `dynamic=True` makes a symbol of."""
    if type(x) in (list, tuple):
        items = "".join(f"{_spelled(each, scope)}, " for each in x)
        return f"[{items}]" if isinstance(x, list) else f"({items})"
    if isinstance(x, dict):
        return f"{{{', '.join(f'{key!r}: {_spelled(each, scope)}' for key, each in x.items())}}}"
    if isinstance(x, _Slot):
        return f"x{x.number}"
    scope[name := f"c{len(scope)}"] = x
    return name


def _differentiable(function, tensors):
    """Gives the inputs that eager takes a gradient for."""
    return [
        n for n, x in enumerate(tensors) if x.is_floating_point() and isinstance(_run(function, tensors, [n]), list)
    ]


# The command


def rows():
    return {str(op) for op in (*TABLE, *decompositions())}


def _work(pipe, listed):
    for case in listed:
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        pipe.send(check(case, lambda: pipe.send(None)))


def outcomes(batches, jobs):
    """Runs each batch in a process of its own, so that a crash or a hang is only a failure of one case."""
    pending, running, compiling, context = [*batches][::-1], {}, set(), multiprocessing.get_context("fork")
    while pending or running:
        while pending and len(running) < jobs:
            ours, theirs = context.Pipe(False)
            (process := context.Process(target=_work, args=(theirs, batch := pending.pop()))).start()
            theirs.close()
            running[ours] = process, [*batch]
        for pipe in wait(running):
            process, batch = running[pipe]
            try:
                compiling ^= {pipe}  # Each case sends None once eager has survived it, and then its outcome.
                if outcome := pipe.recv():
                    yield batch.pop(0), outcome
            except EOFError:
                process.join()
                del running[pipe]
                if batch and pipe not in compiling:
                    yield batch[0], Outcome(f"the process ended with status {process.exitcode}")
                pending += [batch[1:]] if batch[1:] else []


def _write_witnesses(reached):
    """Picks few cases that reach every row between them, keeping those of the file that still reach theirs."""
    missing, lines = rows(), []
    while (
        gain := missing
        & reached[case := max(reached, key=lambda each: (len(missing & reached[each]), each[4] == "static"))]
    ):
        lines.append(" ".join([str(case), *sorted(gain)]))
        missing -= gain
    WITNESSES.write_text("\n".join(sorted(lines)) + "\n")


def witnesses():
    return {Case.parse(case): set(rest) for case, *rest in map(str.split, WITNESSES.read_text().splitlines())}


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--dtypes", default=",".join(DTYPES))
@click.option("--limit", type=int, help="Runs about this many cases of each op and dtype, and not all.")
@click.option("--seed", default=0)
@click.option("--jobs", default=os.cpu_count())
@click.option("--log", type=click.File("a", lazy=False), help="Appends a line of JSON for each case.")
@click.option("--witness", is_flag=True, help=f"Rewrites {WITNESSES.name} from its own cases and those that are run.")
def main(names, dtypes, limit, seed, jobs, log, witness):
    os.environ["LOWTIDE_CACHE_DIR"] = (folder := tempfile.TemporaryDirectory()).name
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable()
    check(Case("add", "float32", 1, "plain", "dynamic", "backward"))  # The children then have everything imported.
    batches = [
        [Case.parse(name)] if ":" in name else [*cases(name, dtypes.split(","), limit, seed)] for name in names or OPS
    ]
    gc.freeze()
    tally, whole, reached = Counter(), {}, {}
    for case, outcome in outcomes(batches + ([[*witnesses()]] if witness else []), jobs):
        tally.update(["cases", *(["upstream" if outcome.is_upstream else "failed"] if outcome.fault else [])])
        if outcome.fault:
            click.echo(f"{case}{' (as aot_eager)' * outcome.is_upstream}: {outcome.fault[:900]}")
        if case[1:2] + case[3:] == ("float32", "plain", "static", "forward") and outcome.is_whole is not None:
            whole[case.op] = whole.get(case.op, True) and outcome.is_whole
        reached[case] = outcome.rows
        if log:
            print(json.dumps([str(case), vars(outcome)], default=sorted), file=log, flush=True)
    own = {op.full_name for op in EXTRA_OPS}
    click.echo(f"{tally['cases']} cases, {tally['failed']} failed, and {tally['upstream']} differ as aot_eager does")
    click.echo(f"{sum(whole[name] for name in whole.keys() - own)} ops compile whole in f32")
    if witness:
        _write_witnesses(reached)
    folder.cleanup()
    sys.exit(bool(tally["failed"]))


if __name__ == "__main__":
    main()
