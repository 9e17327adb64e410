"""ONNX Runtime with all its graph optimisations. A transformer also runs with its attention fused, in two ways."""

from functools import partial

from engines import cached

ATTENTION_OPSET = 23
"""The first version of ONNX that has an op for attention."""
_MASK = 5
"""The place of the additive mask among the inputs of ONNX Runtime's ops for attention."""


def contenders(case):
    paths = {"plain": cached(case.path("onnx", "plain.onnx"), partial(_export, case, None))}
    if any("Attention" in type(each).__name__ for each in case.module.modules()):
        paths["fused"] = cached(case.path("onnx", "fused.onnx"), partial(_fuse, paths["plain"]))
        paths["attention op"] = cached(case.path("onnx", "attention.onnx"), partial(_export, case, ATTENTION_OPSET))
    if case.precision == "int8":
        paths = {name: cached(path.with_suffix(".int8.onnx"), partial(_quantize, path)) for name, path in paths.items()}
    return {name: partial(prepare, path, case.x.numpy(), case.threads) for name, path in paths.items()}


def _export(case, opset, path):
    import torch

    torch.onnx.export(case.module, (case.x,), path, opset_version=opset, external_data=False, verbose=False)


def _fuse(source, path):
    """Fuses ONNX Runtime's transformer ops. Its own `optimize_model` finds no attention in graphs of `torch.export`."""
    from onnxscript import ir, optimizer
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    model, _ = optimize_for_ort(ir.load(source))
    # The quantizer skips attention unless its joined weights have been folded to one constant.
    optimizer.optimize(model, input_size_limit=1 << 30, output_size_limit=1 << 30)
    for node in model.graph:
        if node.domain == "com.microsoft" and node.op_type in ("Attention", "MultiHeadAttention"):
            _simplify(node)
    optimizer.remove_unused_nodes(model)
    ir.save(model, path)


def _simplify(attention):
    """Drops a mask of zeros, and sizes that are the default. Either keeps attention from being quantized."""
    if len(attention.inputs) > _MASK and (mask := attention.inputs[_MASK]) is not None:
        if mask.const_value is None or mask.const_value.numpy().any():
            return
        attention.replace_input_with(_MASK, None)
    if len({*attention.attributes.get_ints("qkv_hidden_sizes", ())}) == 1:
        del attention.attributes["qkv_hidden_sizes"]


def _quantize(source, path):
    """Quantizes the linear layers, as torchao does: weights by channel, and activations as the model runs."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(source)
    del model.graph.value_info[:]  # The quantizer transposes a Gemm's weights, and leaves their stated shape.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    # ONNX's own Attention has no weights, but the quantizer takes it for ONNX Runtime's op of that name.
    ops = {each.op_type for each in model.graph.node if each.domain == "com.microsoft"} & {"Attention"}
    quantize_dynamic(model, path, ["MatMul", *ops], per_channel=True, extra_options=options)


def prepare(path, x, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None, {session.get_inputs()[0].name: x})
