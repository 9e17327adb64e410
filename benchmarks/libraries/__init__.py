"""Unedited kernels of other projects, called through their own wrappers, beside the PyTorch code that they replace.

Each module imports the installed package. Its `WORKLOADS` were profiled while Lowtide was tuned, and its `HELD_OUT`
were added afterwards, to show whether the speed carries over.
"""

import os

os.environ["TRITON_DEFAULT_BACKEND"] = "cpu"
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # Or else vLLM turns Triton off when it finds no GPU.

NAMES = ("liger", "fla", "vllm", "mamba", "inductor")
