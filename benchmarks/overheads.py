"""What Lowtide costs besides a kernel's own work: compiling, launching, checking, and sharing threads."""

import os
import statistics
import tempfile
import time

import core_kernels
import torch
import triton
from timing import race


def first_call(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def compiling():
    """The first kernel of each compiler also pays for its imports; the medians do not."""
    ours, theirs = {}, {}
    for work in core_kernels.WORKLOADS:
        arguments = work.inputs()
        ours[work.name] = first_call(work.kernel, *arguments)
        theirs[work.name] = first_call(torch.compile(work.reference, dynamic=False), *arguments)
    median, their_median = (statistics.median(each.values()) for each in (ours, theirs))
    attention = max(seconds for name, seconds in ours.items() if "attention" in name)
    print(f"first call: median {median:.2f} s, Inductor {their_median:.2f} s")
    print(f"  the very first {next(iter(ours.values())):.2f} s, attention {attention:.2f} s")
    small, large = (
        statistics.median(
            first_call(core_kernels.softmax, torch.ones(2, n).to(dtype))
            for dtype in (torch.half, torch.bfloat16, torch.double)
        )
        for n in (1000, 16000)
    )
    print(f"  a 16x larger block takes {large / small:.2f}x as long")


def launching():
    x, out = torch.ones(16), torch.ones(16)
    ours, idle = core_kernels.add_kernel, triton.jit(core_kernels.add_kernel.fn)
    idle[(1,)](x, x, out, 16, 16)._run = lambda *_: None
    seconds = race({kernel: lambda kernel=kernel: kernel[(1,)](x, x, out, 16, 16) for kernel in (ours, idle)})
    own, added = seconds[idle] * 1e6, (seconds[ours] - seconds[idle]) * 1e6
    print(f"a launch: Triton's own {own:.1f} us, and Lowtide adds {added:.1f} us")


def calling():
    """Dynamo's own cost is that of a back end that does nothing."""
    x, y = torch.ones(16), torch.ones(16)
    idle = torch.compile(lambda x, y: x + y, backend=lambda *_: lambda *_: (x,))
    ours = torch.compile(lambda x, y: x + y, backend="lowtide")
    seconds = race({function: lambda function=function: function(x, y) for function in (ours, idle)})
    own, added = seconds[idle] * 1e6, (seconds[ours] - seconds[idle]) * 1e6
    print(f"a call through torch.compile: Dynamo's own {own:.1f} us, and Lowtide adds {added:.1f} us")


def alternating():
    x = torch.randn(256, 1000)
    seconds = race(
        {"torch": x.exp, "kernel": lambda: core_kernels.softmax(x), "both": lambda: (x.exp(), core_kernels.softmax(x))}
    )
    print(
        f"alternating with PyTorch takes {seconds['both'] / (seconds['torch'] + seconds['kernel']):.2f}x the two apart"
    )


def checking():
    kernels = [kernel for kernel in vars(core_kernels).values() if isinstance(kernel, triton.JITFunction)]
    caches = {setting: [type(k.device_caches)(k.create_binder) for k in kernels] for setting in "01"}
    ratios = []
    for work in core_kernels.WORKLOADS:
        arguments, turns = work.inputs(), []
        for setting in "01" * 5:
            os.environ["LOWTIDE_CHECK"] = setting
            for kernel, cache in zip(kernels, caches[setting]):
                kernel.device_caches = cache
            turns.append(race({"": lambda: work.kernel(*arguments)}, rounds=3)[""])  # noqa: B023
        ratios.append(statistics.median(on / off for off, on in zip(turns[::2], turns[1::2])))
    print(f"bounds checks cost {statistics.geometric_mean(ratios) - 1:.1%} in geomean")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in ("LOWTIDE", "TRITON", "TORCHINDUCTOR"):
            os.environ[f"{name}_CACHE_DIR"] = os.path.join(folder, name)
        compiling()
        launching()
        calling()
        alternating()
        checking()
