"""Lowtide's exported library, called from a process that has no PyTorch.

A language model's contender is given the library's path, some tokens, and how many of those are the prompt.
"""

from collections import deque
from functools import partial

import numpy as np

import lowtide


def contenders(case):
    """Exports the model anew, since the compiler may have changed."""
    from engines.pytorch import quantized

    module = quantized(case.model.module()) if case.precision == "int8" else case.module
    lowtide.export(module, (case.x,), path := case.scratch / f"{case.precision}x{len(case.x)}.so")
    return {"": partial(prepare, path, case.x.numpy())}


def prepare(path, x):
    return partial(lowtide.load(path).forward, x)


def _calls(path, tokens, length):
    """Returns a call for the prompt, and then one for each later token. Each gives the logits of the next token."""
    library = lowtide.load(path)
    steps = (partial(library.decode, tokens[n : n + 1], np.array(n)) for n in range(length, len(tokens)))
    return [partial(library.prefill, tokens[:length], np.array(0)), *steps]


def all_logits(*arguments):
    calls = _calls(*arguments)
    return lambda: [call() for call in calls]


def prefill(*arguments):
    return _calls(*arguments)[0]


def decode(*arguments):
    fill_cache, *steps = _calls(*arguments)
    fill_cache()
    return lambda: deque((step() for step in steps), maxlen=1).pop()
