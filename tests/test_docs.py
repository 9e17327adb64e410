import re
from pathlib import Path

from support import run_script

from lowtide import pipeline

ROOT = Path(__file__).parents[1]


def test_the_readme_example_prints_what_it_says(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert run_script(tmp_path, example).strip() == example.rpartition("# ")[2].strip()


def test_the_architecture_page_names_only_passes_that_exist():
    named = set(re.findall(r"`([a-z]+(?:-[a-z0-9]+)+)`", (ROOT / "docs/architecture.md").read_text()))
    assert named and named <= {
        each.name for each in (*pipeline.TRITON, *pipeline.TENSORS_TO_FLOW, *pipeline.FLOW_TO_LLVM)
    }
