"""The Triton kernels that Inductor writes for a CPU, beside the C++ that it writes for the same functions."""

import torch
import torch.nn.functional as F
from workload import Workload, randn

OPTIONS = {"cpu_backend": "triton", "compile_threads": 1}


def through_triton(name, function, inputs, **more):
    def own_copy(*arguments):  # Dynamo keeps its compiled graphs by code object.
        return function(*arguments)

    return Workload(name, torch.compile(own_copy, dynamic=False, options=OPTIONS), function, inputs, **more)


def adam(weights, gradient, mean, square):
    mean, square = mean.lerp(gradient, 0.1), square.lerp(gradient.square(), 0.001)
    return weights - 1e-3 * mean / (square.sqrt() + 1e-8), mean, square


WORKLOADS = [
    through_triton(
        "layer_norm gelu 1024x1024",
        lambda x, w, b: F.gelu(F.layer_norm(x, w.shape, w, b)),
        randn((1024, 1024), 1024, 1024),
        trained=3,
    ),
    through_triton(
        "batch_norm relu 8x64x56x56",
        lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True).relu(),
        randn((8, 64, 56, 56), 64, 64),
        trained=3,
    ),
    through_triton("adam 1M", adam, lambda: (*randn(*[(1024, 1024)] * 3)(), torch.rand(1024, 1024))),
]

HELD_OUT = [
    through_triton(
        "capped softmax 16x256x256",
        lambda scores, bias: (30 * (scores / 30).tanh() + bias).softmax(-1),
        randn((16, 256, 256), (256, 256)),
        trained=1,
    ),
]
