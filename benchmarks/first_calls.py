"""Times the first call of real libraries' kernels, each in a new process with empty caches.

It needs `fla-core` and `vllm`, and passes over one that is not installed. Importing the library is not counted.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time

import click


def gated_delta_rule():
    """Runs the forward pass on 512 tokens, with the 32 heads of 128 that Qwen3-Next has."""
    import torch
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    q, k, v = (torch.randn(1, 512, 32, 128).bfloat16() for _ in range(3))
    decay, beta = torch.nn.functional.logsigmoid(torch.randn(1, 512, 32)), torch.rand(1, 512, 32).bfloat16()
    return (
        lambda: chunk_gated_delta_rule(q, k, v, decay, beta, use_qk_l2norm_in_kernel=True)[0],
        lambda output: output.isfinite().all() and output.any(),
    )


def top_k_top_p():
    """Makes the two launches of `apply_top_k_top_p_triton`, which itself insists on a CUDA tensor."""
    import torch
    from vllm.v1.sample.ops import topk_topp_triton as ops

    rows, vocabulary, programs = 8, 32000, torch.get_num_threads()
    given, k, p = torch.randn(rows, vocabulary), torch.full([rows], 50).int(), torch.full([rows], 0.9)
    best, tokens = given.topk(50)
    shares = best.softmax(1)
    kept = torch.zeros(rows, vocabulary, dtype=torch.bool).scatter(1, tokens, shares.cumsum(1) - shares < 0.9)

    def call():
        logits = given.clone()
        buffers = ops.buffers(logits.device, rows, vocabulary)
        levels, filters = ops.kernel_args(logits, k, p, True, True, buffers, programs)
        ops._levels_kernel[rows, levels["splits"]](**levels, **ops.LEVELS_OPTS)
        ops._filter_kernel[(programs,)](**filters, **ops.FILTER_OPTS)
        return logits

    return call, lambda logits: torch.equal(logits.isfinite(), kept)


CASES = {"fla": gated_delta_rule, "vllm": top_k_top_p}


def measure(name):
    call, is_right = CASES[name]()
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
        if not is_right(result):
            sys.exit(f"{name}: the result is wrong")
    print(seconds[0], statistics.median(seconds[1:]))


def in_new_process(name):
    with tempfile.TemporaryDirectory() as folder:
        caches = {f"{each}_CACHE_DIR": os.path.join(folder, each) for each in ("LOWTIDE", "TRITON")}
        environment = os.environ | caches | {"CUDA_VISIBLE_DEVICES": "", "TRITON_DEFAULT_BACKEND": "cpu"}
        command = [sys.executable, __file__, "--here", name]
        printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(word) for word in printed.splitlines()[-1].split()]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*CASES]))
@click.option("--runs", default=3, help="How many processes for each library.")
@click.option("--here", is_flag=True, hidden=True)
def main(names, runs, here):
    for name in names or CASES:
        if here:
            measure(name)
        elif importlib.util.find_spec(name) is None:
            click.echo(f"{name} is not installed")
        else:
            firsts, laters = zip(*(in_new_process(name) for _ in range(runs)))
            click.echo(
                f"{CASES[name].__name__}: first call {statistics.median(firsts):.1f} s "
                f"({min(firsts):.1f} to {max(firsts):.1f}), later ones {statistics.median(laters) * 1e3:.1f} ms"
            )


if __name__ == "__main__":
    main()
