"""Checks that other people's models compile whole, under `strict`, and give what eager gives."""

import copy
import ctypes
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click
import torch
import transformers
from models import sentences
from torch import distributed, nn
from torch.nn import functional

PROMPT = "The tide goes out twice a day, and what it leaves on the sand is"


def strictly(model, **settings):
    return torch.compile(model, backend="lowtide", options={"strict": True, **settings.pop("options", {})}, **settings)


def distance(got, want):
    flat = [torch.cat([x.detach().double().flatten() for x in side]) for side in (got, want)]
    return float((flat[0] - flat[1]).norm() / flat[1].norm())


def graphs():
    return f"{torch._dynamo.utils.counters['stats']['unique_graphs']} graphs"


def resident_megabytes():
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) // 256


@torch.no_grad()
def generation(kind, name):
    model = getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)
    if "whisper" in name:
        sound = torch.sin(torch.arange(48_000) ** 1.2 / 50).numpy()
        inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(
            sound, sampling_rate=16_000, return_tensors="pt"
        )
    else:
        inputs = transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    generate = partial(model.generate, **inputs, min_new_tokens=24, max_new_tokens=24, do_sample=False)
    want = generate()
    for part in (model, *([model.get_encoder()] if model.config.is_encoder_decoder else [])):
        part.forward = strictly(part.forward)
    assert torch.equal(generate(), want)
    return f"eager's 24 tokens; {graphs()}"


def sentence_stream():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, batches = transformers.AutoModel.from_pretrained(name), sentences(name, 200)
    compiled, sizes = strictly(model, dynamic=True), []

    @torch.no_grad()
    def serve(batch):
        return distance(compiled(**batch)[:2], model(**batch)[:2])

    with ThreadPoolExecutor(4) as pool:
        worst = 0
        for start in range(0, len(batches), 50):
            worst = max(worst, *pool.map(serve, batches[start : start + 50]))
            sizes.append(resident_megabytes())
    assert worst < 1e-5
    return f"within {worst:.0e}; {graphs()}; resident after each 50 batches: {sizes} MB"


@torch.no_grad()
def inference(build):
    model, inputs = build()
    compiled = strictly(model.eval())
    worst = max(distance([compiled(*x)[0]], [model(*x)[0]]) for x in map(inputs, (2, 3, 5)))
    assert worst < 1e-5
    return f"within {worst:.0e}; {graphs()}"


def convnext():
    model = transformers.ConvNextForImageClassification(transformers.ConvNextConfig(layer_scale_init_value=0.1))
    return model, lambda batch: [torch.randn(batch, 3, 224, 224)]


def mixture_of_experts():
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 1000}
    model = transformers.MixtralForCausalLM(transformers.MixtralConfig(**sizes, num_attention_heads=8, use_cache=False))
    return model, lambda batch: [torch.randint(1000, (batch, 7 * batch))]


class Recommender(nn.Module):
    """A DLRM: a bag of embeddings for each sparse feature, and the products of all pairs of features."""

    def __init__(self, features=8, width=32):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(10_000, width, mode="sum") for _ in range(features))
        self.bottom = nn.Sequential(nn.Linear(13, 128), nn.ReLU(), nn.Linear(128, width), nn.ReLU())
        self.top = nn.Sequential(nn.Linear(width + features * (features + 1) // 2, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, dense, indices, offsets):
        x = self.bottom(dense)
        features = torch.stack([x, *(bag(*each) for bag, *each in zip(self.bags, indices, offsets))], 1)
        rows, columns = torch.tril_indices(len(self.bags) + 1, len(self.bags) + 1, -1)
        return [self.top(torch.cat([x, (features @ features.mT)[:, rows, columns]], 1)).sigmoid()]


def dlrm():
    def inputs(batch):
        offsets = torch.randint(90 * batch, (8, 16 * batch)).sort().values.index_fill(1, torch.tensor(0), 0)
        return torch.randn(16 * batch, 13), torch.randint(10_000, (8, 90 * batch)), offsets

    return Recommender(), inputs


def trained(model, batches, optimizer, compile):
    """Gives the losses, and then the last gradients."""
    torch.manual_seed(1)
    optimizer, losses = optimizer(model.parameters()), []
    forward, step = compile(model), compile(optimizer.step)
    for x, labels in batches:
        optimizer.zero_grad()
        losses.append(functional.cross_entropy(forward(x)[0], labels))
        losses[-1].backward()
        step()
    return losses, [each.grad for each in model.parameters()]


def training(model, batches, optimizer, tolerance, wrap=lambda model: model):
    want = trained(wrap(copy.deepcopy(model.train())), batches, optimizer, lambda each: each)
    losses, slopes = map(distance, trained(wrap(model), batches, optimizer, strictly), want)
    assert max(losses, slopes) < tolerance, (losses, slopes)
    return f"after {len(batches)} steps, losses within {losses:.0e} and gradients within {slopes:.0e}; {graphs()}"


def distilbert():
    model = transformers.AutoModelForSequenceClassification.from_pretrained("distilbert/distilbert-base-uncased")
    batches = [(torch.randint(1000, 30_000, (4, length)), torch.randint(2, (4,))) for length in (24, 31, 17)]
    return training(model, batches, partial(torch.optim.AdamW, lr=2e-5), 1e-3)


def mobilenet(wrap=lambda model: model, seed=0):
    """In f64: in f32, the gradients of a new MobileNet change by percents with the order of any sum."""
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=10)).double()
    torch.manual_seed(seed)
    batches = [(torch.randn(4, 3, 64, 64).double(), torch.randint(10, (4,))) for _ in range(2)]
    return training(model, batches, partial(torch.optim.SGD, lr=1e-3, momentum=0.9), 1e-6, wrap)


def _rank(number, store):
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{store}", rank=number, world_size=2)
    return mobilenet(nn.parallel.DistributedDataParallel, number)


def data_parallel():
    with tempfile.TemporaryDirectory() as folder:
        return in_new_processes(partial(_rank, number, Path(folder, "store")) for number in range(2))[0]


CHECKS = {
    "distilgpt2": partial(generation, "AutoModelForCausalLM", "distilbert/distilgpt2"),
    "smollm2": partial(generation, "AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "t5": partial(generation, "AutoModelForSeq2SeqLM", "google-t5/t5-small"),
    "whisper": partial(generation, "AutoModelForSpeechSeq2Seq", "openai/whisper-tiny"),
    "minilm": sentence_stream,
    "convnext": partial(inference, convnext),
    "experts": partial(inference, mixture_of_experts),
    "dlrm": partial(inference, dlrm),
    "distilbert": distilbert,
    "mobilenet": mobilenet,
    "data-parallel": data_parallel,
}


def _quietly(check):
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    return check()


def in_new_processes(checks):
    checks = [*checks]
    with ProcessPoolExecutor(len(checks), multiprocessing.get_context("spawn")) as pool:
        return [*pool.map(_quietly, checks)]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(CHECKS))
def main(names):
    for name in names or CHECKS:
        start, (report,) = time.perf_counter(), in_new_processes([CHECKS[name]])
        click.echo(f"{name}: {report} ({time.perf_counter() - start:.0f} s)")


if __name__ == "__main__":
    main()
