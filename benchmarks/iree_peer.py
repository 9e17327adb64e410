"""A model compiled by IREE for this CPU, at each of its likely best settings."""

import hashlib
import subprocess
import sys
from pathlib import Path

import iree.runtime
import numpy as np
import torch

SETTINGS = {
    "O2": ["--iree-opt-level=O2"],
    "O2, data tiling": ["--iree-opt-level=O2", "--iree-opt-data-tiling"],
    "O3": ["--iree-opt-level=O3"],
    "O3, data tiling": ["--iree-opt-level=O3", "--iree-opt-data-tiling"],
}
_HOST = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-input-demote-f64-to-f32",
    "--iree-llvmcpu-fail-on-out-of-bounds-stack-allocation=false",  # Or else it refuses the text models.
]


def build(source):
    """The compiled modules by setting, but for the settings at which IREE refuses. They are kept beside the source."""
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha1").hexdigest()[:12]
    found = {}
    for name, flags in SETTINGS.items():
        output = source.with_suffix(f".{digest}.{name.replace(', data ', '')}.vmfb")
        if not output.exists():
            command = [Path(sys.executable).with_name("iree-compile"), source, *_HOST, *flags]
            if subprocess.run([*command, "-o", output], capture_output=True).returncode:
                output.write_bytes(b"")
        found |= {name: output} if output.stat().st_size else {}
    return found


def load(path, x):
    """Gives a call whose input is on the device already, and a function that makes a tensor of its result."""
    module = iree.runtime.load_vm_flatbuffer_file(str(path), driver="local-task")
    device, kinds = module._context.config.device, iree.runtime.HalElementType
    kind = {torch.float32: kinds.FLOAT_32, torch.bfloat16: kinds.BFLOAT_16, torch.int64: kinds.INT_64}[x.dtype]
    array = (x.view(torch.int16) if x.dtype == torch.bfloat16 else x).numpy()
    memory, usage = iree.runtime.MemoryType.DEVICE_LOCAL, iree.runtime.BufferUsage.DEFAULT
    argument = device.allocator.allocate_buffer_copy(memory, usage, device, array, kind)
    function, context = module.vm_module.lookup_function("main"), module._context.vm_context

    def call():
        inputs, outputs = iree.runtime.VmVariantList(1), iree.runtime.VmVariantList(1)
        inputs.push_ref(argument)
        context.invoke(function, inputs, outputs)
        return outputs

    def tensor(outputs, like):
        view = outputs.get_as_object(0, iree.runtime.HalBufferView)
        raw = view.map().asarray([like.nbytes], np.dtype("uint8"))
        return torch.from_numpy(raw.copy()).view(like.dtype).view(like.shape)

    return call, tensor
