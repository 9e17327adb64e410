"""Races a training step, forward and backward, without an optimiser. Each error is against eager's gradients."""

from functools import partial

from engines import pytorch
from models import TRAINED
from workers import Workers, elements

from races import Row

TOLERANCE = 1e-2
"""A ReLU whose input rounds to the other side of 0 changes a gradient by far more than the rounding did."""


def training(options):
    engines = [each for each in ("Lowtide", "eager", "Inductor") if each in options.engines]
    for model in TRAINED:
        row = Row("training", f"{model.name} x{model.batch}")
        if options.picks(row.name):
            contenders = {engine: partial(pytorch.training, engine, model, options.folder) for engine in engines}
            reference = elements(pytorch.training("eager", model, options.folder)())
            with Workers() as workers:
                row.run(workers, contenders, reference, lambda _: TOLERANCE, options.rounds)
            yield row
