"""Writes the inputs that the programs in c_projects.py read. Each function takes a project's checkout and a folder."""

import re

import numpy as np


def _normal(random, count, scale):
    return random.standard_normal(count, np.float32) * np.float32(scale)


def darknet(checkout, folder):
    """Writes random weights for Darknet-19, scaled so that the activations neither die nor overflow."""
    random, channels, parts = np.random.default_rng(0), 3, [np.array([0, 1, 0, 0], np.int32)]
    for section in (checkout / "cfg/darknet19.cfg").read_text().split("[convolutional]")[1:]:
        layer = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", section.partition("[")[0])}
        filters, inputs = layer["filters"], channels * layer["size"] ** 2
        parts.append(_normal(random, filters, 0.1))
        if layer.get("batch_normalize"):
            parts += [np.full(filters, each, np.float32) for each in (1, 0, 1)]  # The scale, mean and variance.
        parts.append(_normal(random, filters * inputs, (2 / inputs) ** 0.5))
        channels = filters
    (folder / "weights").write_bytes(b"".join(each.tobytes() for each in parts))
    (folder / "images").write_text("".join(f"data/{name}.jpg\n" for name in ("dog", "eagle", "horses", "kite")))


def llama(checkout, folder):
    """Writes a random model with the shape of the project's stories15M."""
    random, width, hidden, layers, heads, words, length = np.random.default_rng(0), 288, 768, 6, 6, 32000, 256
    norms = np.ones(layers * width, np.float32)
    parts = [
        np.array([width, hidden, layers, heads, heads, words, length], np.int32),
        *(_normal(random, words * width, 0.05), norms, _normal(random, 4 * layers * width * width, 0.05), norms),
        *(_normal(random, 3 * layers * width * hidden, 0.05), norms[:width], np.zeros(length * width // heads, "f")),
    ]
    (folder / "model").write_bytes(b"".join(each.tobytes() for each in parts))


def signal(checkout, folder):
    _normal(np.random.default_rng(0), 1 << 25, 1).tofile(folder / "signal")


def cloverleaf(checkout, folder):
    """Shortens the project's smallest benchmark, which has 960 by 960 cells, from 87 steps to 5."""
    deck = (checkout / "InputDecks/clover_bm_short.in").read_text()
    (folder / "clover.in").write_text(re.sub(r" *test_problem.*\n", "", deck.replace("end_step=87", "end_step=5")))


def text(checkout, folder):
    (folder / "text").write_bytes(b"".join(each.read_bytes() for each in sorted(checkout.glob("*.[ch]"))) * 30)
