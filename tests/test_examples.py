"""The programs in examples/, and the walk in docs/export.md, on tiny models with random weights."""

import http.client
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

ROOT = Path(__file__).parents[1]
SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
pytestmark = pytest.mark.usefixtures("in_empty_folder")


def export(example, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["export.py", "tiny", "--length=24"])
    runpy.run_path(str(ROOT / "examples" / example / "export.py"), run_name="__main__")


def saved(kind, config):
    torch.manual_seed(0)
    (model := kind(config).eval()).save_pretrained("tiny")
    return model


def test_generating_text_from_c(monkeypatch):
    config = transformers.LlamaConfig(**SIZES, num_key_value_heads=2, initializer_range=0.3, eos_token_id=None)
    model = saved(transformers.LlamaForCausalLM, config)
    export("generate", monkeypatch)
    subprocess.run(["cc", "-Wall", "-Werror", "-I.", ROOT / "examples/generate/generate.c", "./model.so"], check=True)
    for prompt in [5], [9, 2, 33, 7, 60]:
        expected = model.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)[0, len(prompt) :]
        found = subprocess.check_output(["./a.out", "16", *map(str, prompt)], text=True)
        assert [*map(int, found.split())] == expected.tolist() and len(expected.unique()) > 4
    for arguments, message in (
        (["1", *"1" * 25], "must be from 1 to 24"),
        (["30", "1"], "in decode"),
        (["1", "64"], "in pre"),
    ):
        failed = subprocess.run(["./a.out", *arguments], capture_output=True, text=True)
        assert failed.returncode == 1 and message in failed.stderr


def test_the_embedding_service(monkeypatch):
    model, words = saved(transformers.BertModel, transformers.BertConfig(**SIZES)), "the tide goes out in"
    vocabulary = {word: n for n, word in enumerate(f"[PAD] [UNK] [CLS] [SEP] [MASK] {words}".split())}
    (tokenizer := transformers.BertTokenizer(vocab=vocabulary)).save_pretrained("tiny")
    export("embed", monkeypatch)
    command = [sys.executable, ROOT / "examples/embed/serve.py", "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            connection = http.client.HTTPConnection(
                server.stdout.readline().strip().removeprefix("http://"), timeout=60
            )

            def post(content):
                connection.request("POST", "/", json.dumps(content))
                return json.load(connection.getresponse())

            found, refused = post(sentences := ["The tide goes out", "in"]), post({"text": 1})
        finally:
            server.terminate()
    means = [model(**tokenizer(each, return_tensors="pt")).last_hidden_state[0].mean(0) for each in sentences]
    torch.testing.assert_close(torch.tensor(found), torch.nn.functional.normalize(torch.stack(means)))
    assert refused == {"error": "send a JSON list of strings"}


def test_the_walk_from_a_pretrained_model_to_c():
    model, page = (
        saved(transformers.BertModel, transformers.BertConfig(**SIZES | {"vocab_size": 8000})),
        ROOT / "docs/export.md",
    )
    python, c, shell = (
        re.search(f"```{kind}\n(.*?)```", page.read_text(), re.DOTALL)[1] for kind in ("python", "c", "sh")
    )
    assert len([line for line in (python + c + shell).splitlines() if line]) < 20
    exec(python.replace("sentence-transformers/all-MiniLM-L6-v2", "tiny"), {})
    Path("main.c").write_text(c)
    expected = model(torch.tensor([[101, 7592, 2088, 102]])).last_hidden_state[0, 0, 0].item()
    assert float(subprocess.check_output(shell, shell=True)) == pytest.approx(expected, abs=1e-4)
