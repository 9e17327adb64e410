"""OpenVINO with its hint for latency. Whatever is not quantized runs in f32, where its default may be bf16."""

from functools import partial

from engines import cached

CALIBRATION_SAMPLES = 16


def contenders(case):
    source = cached(case.path("openvino", "f32.xml"), partial(_convert, case))
    paths = {"": source}
    if case.precision == "int8":
        paths = {
            name: cached(case.path("openvino", f"int8-{name}.xml"), partial(_quantize, method, case, source))
            for name, method in {"static": _static, "dynamic": _dynamic}.items()
        }
    return {name: partial(prepare, path, case.x.numpy(), case.threads) for name, path in paths.items()}


def _convert(case, path):
    import openvino

    model = openvino.convert_model(case.module, example_input=case.x, input=[case.x.shape])
    openvino.save_model(model, path, compress_to_fp16=False)


def _quantize(method, case, source, path):
    import openvino

    openvino.save_model(method(openvino.Core().read_model(source), case), path, compress_to_fp16=False)


def _static(model, case):
    """Quantizes weights and activations, with scales that are calibrated on other inputs than the one that is timed."""
    import nncf

    batch = len(case.x)
    inputs = [case.model.input(case.module, batch, 1 + n).numpy() for n in range(max(1, CALIBRATION_SAMPLES // batch))]
    return nncf.quantize(model, nncf.Dataset(inputs), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(inputs))


def _dynamic(model, case):
    """Quantizes the weights. The CPU plugin then quantizes their products' activations as it runs."""
    import nncf

    return nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)


def prepare(path, x, threads):
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: request.infer(x, share_inputs=True, share_outputs=True)[0]
