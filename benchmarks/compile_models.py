"""The time and peak memory of a model's first call, each in a new process with empty caches."""

import multiprocessing
import os
import resource
import tempfile
import warnings

import torch
from models import MODELS
from overheads import first_call

PUBLISHED = MODELS[:4]


@torch.no_grad()
def measure(number, freezing, cache):
    os.environ["LOWTIDE_CACHE_DIR"] = cache
    warnings.filterwarnings("error", "Lowtide leaves")
    module = (model := PUBLISHED[number]).module()
    x = model.input(module, 1)
    compiled = torch.compile(module, backend="lowtide", options={"freezing": freezing})
    seconds = first_call(compiled, x)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) * 1024
    weights, error = (
        sum(each.nbytes for each in module.parameters()),
        (compiled(x) - (y := module(x))).norm() / y.norm(),
    )
    return (
        f"{model.name}{', frozen' * freezing}: {seconds:.1f} s; "
        f"peak {peak / 1e9:.2f} GB with {weights / 1e9:.2f} GB of weights; {error:.1e} from eager"
    )


def main():
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for number in range(len(PUBLISHED)):
            for freezing in (False, True):
                with tempfile.TemporaryDirectory() as cache:
                    print(pool.apply(measure, (number, freezing, cache)), flush=True)


if __name__ == "__main__":
    main()
