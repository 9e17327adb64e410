"""The models that are timed: `MODELS` by `run_models.py`, and `RACED` and `TRAINED` by `run_engines.py`."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import platformdirs
import torch
from torch import nn
from torch.nn import functional

CACHE = platformdirs.user_cache_path("lowtide-benchmarks")
"""Keeps what other engines make of the models."""
TOKENS = 128
IMAGE = (3, 224, 224)
DISTILBERT = "distilbert/distilbert-base-uncased"
CLASSIFIER = "AutoModelForImageClassification"


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*shortcut * (stride > 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """Its parts have the names that the published weights use."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1, self.fc = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.Linear(512, 1000)
        for n, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            blocks = Residual(inputs, outputs, outputs // inputs), Residual(outputs, outputs, 1)
            self.add_module(f"layer{n}", nn.Sequential(*blocks))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def resnet18() -> nn.Module:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    (model := ResNet18()).load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


def pretrained(name: str, kind: str = "AutoModel") -> nn.Module:
    """Loads a published model in f32, with the class of transformers that `kind` names."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


class Published(nn.Module):
    """Runs a model of transformers, or a `part` of one, on one tensor. It gives the hidden states or the logits."""

    def __init__(self, name: str, kind: str = "AutoModel", part: str = "") -> None:
        super().__init__()
        self.model = pretrained(name, kind).get_submodule(part)
        self.model.config.use_cache = False
        for each in self.modules():  # torch-mlir exports only the buffers that are in the state dict.
            each._non_persistent_buffers_set.clear()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model(x)[0]


class Text(Published):
    """Takes token ids, where the others take pixels or sound."""


class Block(nn.Module):
    def __init__(self, width: int = 512, heads: int = 8) -> None:
        super().__init__()
        self.heads, self.first, self.second = heads, nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        weights = (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.second(x))


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10))


def sentences(name: str, batches: int) -> list[dict[str, torch.Tensor]]:
    """Batches as a service would get them: 1 to 8 sentences of 4 to 60 words, padded to the longest."""
    import transformers

    rng, tokenizer = random.Random(0), transformers.AutoTokenizer.from_pretrained(name)
    words = sorted(word for word in tokenizer.get_vocab() if word.isascii() and word.isalpha())
    texts = (
        [" ".join(rng.sample(words, rng.randint(4, 60))) for _ in range(rng.randint(1, 8))] for _ in range(batches)
    )
    return [dict(tokenizer(each, padding=True, return_tensors="pt")) for each in texts]


@dataclass(frozen=True)
class Model:
    name: str
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    """Of one sample."""
    batch: int
    dtype: torch.dtype = torch.float32
    in_int8: bool = False
    """Whether it also runs in the race of int8 models."""

    def module(self) -> nn.Module:
        torch.manual_seed(0)
        return self.build().eval().to(self.dtype).requires_grad_(False)

    def input(self, module: nn.Module, batch: int, seed: int = 0) -> torch.Tensor:
        generator = torch.Generator().manual_seed(seed)
        if isinstance(module, Text):
            last = min(30000, module.model.config.vocab_size)
            return torch.randint(1000, last, (batch, *self.shape), generator=generator)
        return torch.randn(batch, *self.shape, generator=generator).to(self.dtype)


_SMALL = [
    ("mlp", mlp, (784,), 256),
    ("softmax", partial(nn.Softmax, -1), (128, 1000), 16),
    ("block", Block, (TOKENS, 512), 8),
]
MODELS = [
    Model("resnet18", resnet18, IMAGE, 8),
    Model("distilbert", partial(Text, DISTILBERT), (TOKENS,), 8),
    Model("minilm", partial(Text, "sentence-transformers/all-MiniLM-L6-v2"), (TOKENS,), 8),
    Model("gpt2", partial(Text, "openai-community/gpt2", "AutoModelForCausalLM"), (TOKENS,), 4),
    *(Model(*each) for each in _SMALL),
    *(Model(f"{name}-bf16", *rest, torch.bfloat16) for name, *rest in _SMALL),
]
RACED = [
    Model("resnet18", resnet18, IMAGE, 8),
    Model("resnet50", partial(Published, "microsoft/resnet-50", CLASSIFIER), IMAGE, 1),
    Model("dinov2-small", partial(Published, "facebook/dinov2-small"), IMAGE, 1, in_int8=True),
    Model("whisper-tiny", partial(Published, "openai/whisper-tiny", part="encoder"), (80, 3000), 1, in_int8=True),
    Model("e5-small", partial(Text, "intfloat/e5-small-v2"), (TOKENS,), 8, in_int8=True),
    Model("distilbert", partial(Text, DISTILBERT), (TOKENS,), 8, in_int8=True),
    # These are held out: nothing has been tuned on them.
    Model("vit-base", partial(Published, "google/vit-base-patch16-224", CLASSIFIER), IMAGE, 1, in_int8=True),
    Model("swin-tiny", partial(Published, "microsoft/swin-tiny-patch4-window7-224", CLASSIFIER), IMAGE, 1),
    Model("wav2vec2", partial(Published, "facebook/wav2vec2-base-960h", "AutoModelForCTC"), (32000,), 1),
    Model("bert-base", partial(Text, "google-bert/bert-base-uncased"), (384,), 1, in_int8=True),
    Model("mpnet", partial(Text, "sentence-transformers/all-mpnet-base-v2"), (64,), 1, in_int8=True),
    Model("t5-small", partial(Text, "google-t5/t5-small", part="encoder"), (256,), 1, in_int8=True),
]
"""Each runs on one sample and on its batch. The peers' converted copies are cached by name, shape and batch."""
TRAINED = [
    Model("resnet18", resnet18, IMAGE, 8),
    Model("distilbert", partial(Text, DISTILBERT, "AutoModelForSequenceClassification"), (TOKENS,), 8),
]
