"""Races the inference of published models, in f32 and in int8. Each error is against eager's result in f32."""

import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from engines import exported, onnx_runtime, open_vino, pytorch
from models import RACED, Model
from workers import Workers, elements

from races import QUANTIZED_MARGIN, Row, distance

F32_TOLERANCE = 1e-4
COMPILED = "Lowtide by torch.compile"
"""Like the peers that serve models, Lowtide races as an exported file. This contender also pays for Dynamo's guards."""
INT8_ENGINES = {
    "Lowtide": exported.contenders,
    "ONNX Runtime": onnx_runtime.contenders,
    "OpenVINO": open_vino.contenders,
}
F32_ENGINES = INT8_ENGINES | {name: partial(pytorch.contenders, name) for name in ("eager", "Inductor")}


@dataclass(frozen=True)
class Case:
    """Holds all that an engine's adapter is given. The module is in f32, whatever the precision of the race."""

    model: Model
    module: torch.nn.Module
    x: torch.Tensor
    precision: str
    threads: int
    folder: Path
    scratch: Path
    """This folder is removed after the model's rows."""

    def path(self, engine, name):
        """Returns where an engine keeps a converted copy of the model."""
        return self.folder / engine / f"{self.model.name}-{'x'.join(map(str, self.x.shape))}" / name


def _cases(models, precision, engines, options):
    """Yields each model's workers, with a case, an empty row and the contenders for each of its batches."""
    for model in models:
        batches = [batch for batch in sorted({1, model.batch}) if options.picks(f"{model.name} x{batch}")]
        with Workers() as workers, tempfile.TemporaryDirectory() as scratch:
            for batch in batches:
                module, row, contenders = model.module(), Row(precision, f"{model.name} x{batch}"), {}
                x = model.input(module, batch)
                case = Case(model, module, x, precision, options.threads, options.folder, Path(scratch))
                for engine in (each for each in engines if each in options.engines):
                    contenders |= row.enter(engine, partial(engines[engine], case))
                if "Lowtide" in options.engines:
                    contenders |= row.enter(COMPILED, partial(pytorch.contenders, "Lowtide", case))
                yield workers, case, row, contenders


def _with_compiled(row):
    if row.peer and COMPILED in row.seconds:
        row.figures["by torch.compile"] = row.seconds[row.peer] / row.seconds[COMPILED]
    return row


def f32(options):
    for workers, case, row, contenders in _cases(RACED, "f32", F32_ENGINES, options):
        row.run(workers, contenders, elements(case.module(case.x)), lambda _: F32_TOLERANCE, options.rounds)
        yield _with_compiled(row)


def int8(options):
    models = [each for each in RACED if each.in_int8]
    for workers, case, row, contenders in _cases(models, "int8", INT8_ENGINES, options):
        reference = elements(case.module(case.x))
        with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # Without VNNI, oneDNN's products saturate.
            row.errors["eager"] = distance(elements(pytorch.quantized(case.model.module())(case.x)), reference)
        if "Lowtide" in options.engines:
            contenders |= row.enter("Lowtide f32", partial(exported.contenders, replace(case, precision="f32")))
        # A peer quantizes in its own way, so it runs unless its result is no better than zeros.
        limits = dict.fromkeys(("Lowtide", COMPILED), QUANTIZED_MARGIN * row.errors["eager"])
        limits["Lowtide f32"] = F32_TOLERANCE
        row.run(workers, contenders, reference, lambda name, limits=limits: limits.get(name, 1), options.rounds)
        if {"Lowtide", "Lowtide f32"} <= row.seconds.keys():
            row.figures["speed over Lowtide's f32"] = row.seconds["Lowtide f32"] / row.seconds["Lowtide"]
            row.figures["error over eager's"] = row.errors["Lowtide"] / row.errors["eager"]
        yield _with_compiled(row)
