import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import run_script

from lowtide import opt
from lowtide.cli.main import main

ROOT = Path(__file__).parents[1]


def test_the_readme_example_prints_what_it_says(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert run_script(tmp_path, example).strip() == example.rpartition("# ")[2].strip()


def test_the_architecture_page_names_only_passes_that_exist():
    named = set(re.findall(r"`([a-z]+(?:-[a-z0-9]+)+)`", (ROOT / "docs/architecture.md").read_text()))
    assert named and named - set(opt.PASSES) <= {"lowtide-opt"}


def test_every_link_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
        ):
            assert (target := page.parent / (file or page.name)).exists(), f"{page.name}: {file}"
            assert not anchor or re.search(f"^#+ {anchor.replace('-', ' ')}$", target.read_text(), re.I | re.M), anchor


@pytest.mark.parametrize("name", ["", *main.commands])
@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_every_command_has_help_and_a_version(name, flag, capfd):
    result = CliRunner().invoke(main, [*name.split(), flag])
    assert (
        result.exit_code == 0
        and flag.replace("--help", "usage").strip("-") in (result.output + capfd.readouterr().out).lower()
    )
