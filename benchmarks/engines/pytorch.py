"""The engines that run a PyTorch module: eager, and Inductor and Lowtide through `torch.compile`."""

import os
from functools import partial

import torch
from torch.nn import functional


def contenders(engine, case):
    return {"": partial(inference, engine, case.model, case.x.numpy(), case.precision, case.folder)}


def quantized(module):
    """Gives the module's linear layers int8 weights by channel, and int8 activations by token."""
    from torchao.quantization import Int8DynamicActivationInt8WeightConfig, quantize_

    quantize_(module, Int8DynamicActivationInt8WeightConfig(set_inductor_config=False))
    return module


def _compiled(engine, module, x, folder, freezing):
    if engine == "eager":  # oneDNN's convolutions are faster in this layout, which Inductor chooses by itself.
        return module.to(memory_format=torch.channels_last) if x.ndim == 4 else module
    torch.compiler.reset()
    if engine == "Lowtide":
        return torch.compile(module, backend="lowtide", dynamic=False, options={"freezing": freezing})
    # Inductor's cache ignores the width of the vectors, so each width has a folder.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / f"inductor-{torch.backends.cpu.get_cpu_capability()}")
    from torch._inductor import config

    config.freezing = freezing
    config.compile_threads = 1  # A pool of compilers would run on while the worker is stopped.
    return torch.compile(module, dynamic=False)


def inference(engine, model, x, precision, folder):
    torch.set_grad_enabled(False)
    module = quantized(model.module()) if precision == "int8" else model.module()
    return partial(_compiled(engine, module, x, folder, freezing=True), torch.from_numpy(x))


def training(engine, model, folder):
    """Prepares a step of a classifier, which gives the gradients. It has no dropout, so that they can be compared."""
    module = model.module().train().requires_grad_()
    for each in module.modules():
        if isinstance(each, torch.nn.Dropout):
            each.p = 0.0
    x, labels = model.input(module, model.batch), torch.arange(model.batch) % 2
    forward, parameters = _compiled(engine, module, x, folder, freezing=False), [*module.parameters()]
    return lambda: torch.autograd.grad(functional.cross_entropy(forward(x), labels), parameters)
