"""`lowtide explain`: its summary, and its page in a browser."""

import html
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NASTY = "</script><img src=x onerror=document.title=1> & é"
SCRIPT = f"""import sys, numpy as np, triton, triton.language as tl, lowtide
# {NASTY}
@triton.jit
def pick(X, I):
    i = tl.arange(0, 64)
    x = tl.load(X + tl.load(I + i))
    tl.store(X + i, tl.sqrt(x))
pick[(1,)](lowtide.buffer(np.ones(64, "f")), lowtide.buffer(np.zeros(64, "i")))
print(sys.argv[1:])
"""
MODEL = """func.func @main(%x: tensor<9x40xf32>, %w: tensor<40x40xf32>) -> tensor<9x40xf32> {
  %y = linalg.matmul ins(%x, %w : tensor<9x40xf32>, tensor<40x40xf32>) outs(%x : tensor<9x40xf32>) -> tensor<9x40xf32>
  return %y : tensor<9x40xf32> }"""
CLICKS = """<script>
  const texts = (selector) => [...document.querySelectorAll(selector)].map((each) => each.textContent);
  const seen = { source: texts("aside .line"), remarks: texts(".remark"), steps: texts("nav button") };
  document.querySelector("aside [data-number='7']").click();
  seen.input = texts("main .marked");
  document.querySelector("nav button:last-child").click();
  seen.assembly = texts("main .marked");
  [...document.querySelectorAll("main .line")].find((line) => line.dataset.place === "0:6").click();
  Object.assign(seen, { back: texts("aside .marked"), title: document.title, images: document.images.length });
  document.body.textContent = JSON.stringify(seen);
</script>"""


def explain(folder, name, text, *arguments):
    (folder / name).write_text(text, encoding="utf-8")
    command = [Path(sys.executable).with_name("lowtide"), "explain", name, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def explained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    return explain(folder, "a <b>.py", SCRIPT, "--size", "3").stdout, folder / "a <b>.py.html"


def test_the_summary_of_a_script(explained):
    printed, page = explained
    assert printed.startswith("['--size', '3']\npick: compiled in")
    assert re.search(r"a <b>.py:6:\d+: this load is not a strided block because .*: it comes from `tl.load`", printed)
    assert not re.search(r"(src|href)=.?(http|/)", page.read_text())


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_links_lines_and_shows_text_as_text(explained, tmp_path):
    (page := tmp_path / "clicked.html").write_text(explained[1].read_text() + CLICKS)
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = [f"--disable-{each}" for each in quiet] + ["--no-sandbox"] * (os.geteuid() == 0)
    command = [
        "chromium",
        "--headless",
        "--no-first-run",
        *flags,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        page.as_uri(),
    ]
    body = re.search(
        r"<body>(.*)</body>", subprocess.run(command, capture_output=True, text=True, timeout=120).stdout, re.S
    )
    seen = json.loads(html.unescape(body[1]))
    assert seen["source"] == SCRIPT.splitlines()
    assert (seen["title"], seen["images"]) == ("a <b>.py: Lowtide", 0)
    assert any("not a strided block" in remark for remark in seen["remarks"])
    assert any(re.fullmatch(r"vectorize[\d.]+ ms", step) for step in seen["steps"])
    assert "math.sqrt" in "".join(seen["input"]) and "sqrt" in "".join(seen["assembly"])
    assert seen["back"] == [SCRIPT.splitlines()[5]]


def test_a_tensor_program(tmp_path):
    assert re.search(
        r"m.mlir:2:8: this 9x40x40 product runs on the micro-kernel", explain(tmp_path, "m.mlir", MODEL).stdout
    )


def test_c(tmp_path):
    columns = "void f(int n, float *a, float *b) { for (int j=0; j<n; j++) for (int i=0; i<n; i++) b[j] += a[i*n+j]; }"
    printed = explain(tmp_path, "k.c", f"{columns}\nint g(int *p) {{ while (*p) p++; return p[1]; }}").stdout
    assert re.match(
        r"k.c: compiled in .*\n.*k.c:1:\d+: loop .*interchanged(.|\n)*k.c:2:\d+: loop left as it is because", printed
    )


@pytest.mark.parametrize(
    ("name", "text", "arguments", "message"),
    [
        ("idle.py", "pass", [], "nothing to do"),
        ("m.mlir", "func.func @", [], "m.mlir:1:"),
        ("m.mlir", MODEL, ["-o", "m.mlir"], "would replace"),
    ],
)
def test_what_is_wrong_is_said(tmp_path, name, text, arguments, message):
    done = explain(tmp_path, name, text, *arguments)
    assert done.returncode == 1 and message in done.stderr and "Traceback" not in done.stderr
