"""Every example in the docs runs."""

import re
import runpy
import sys
import tomllib
from pathlib import Path

import pytest

import kdearray as ka

AS_USERS_CALL = True
ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


def run_examples(page, torch):
    """Run the blocks that import PyTorch, or else all the others, in one namespace."""
    blocks = re.findall(r"```python\n(.*?)```", read(page), re.DOTALL)
    code = "\n".join(block for block in blocks if ("import torch" in block) == torch)
    exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page):
    run_examples(page, torch=False)
    for link in re.findall(r"\]\(([\w./]+)[#)]", read(page)):
        assert (page.parent / link).exists()
        assert not link.startswith("../")  # the site holds only this folder
    # `test_tutorial` runs the blocks that are marked so, and nothing else would.
    assert "```py\n" not in read(page) or page.name == "tutorial.md"


@pytest.mark.torch
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "import torch" in read(page)], ids=lambda page: page.name
)
def test_examples_with_torch_run(page):
    run_examples(page, torch=True)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read(PAGES[0])] == []


def test_the_reference_has_every_public_name():
    listed = re.findall(r"^::: kdearray\.(\w+)", read(ROOT / "docs" / "api.md"), re.MULTILINE)
    assert set(listed) == {*ka.__all__, "plot", "sklearn"}


def test_the_changelog_and_the_install_command_have_the_current_version():
    version = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["version"]
    assert f"\n## {version}\n" in read(ROOT / "CHANGELOG.md")
    assert f"kdearray-{version}-py3" in read(ROOT / "docs" / "index.md")


def test_the_quick_start_improves_on_the_rule(tmp_path, monkeypatch, capsys):
    picture = tmp_path / "picture.png"
    monkeypatch.setattr(sys, "argv", ["quickstart.py", str(picture)])
    runpy.run_path(str(ROOT / "docs" / "quickstart.py"))
    scores = re.findall(r"log-likelihood (\S+) to (\S+)", capsys.readouterr().out)
    assert len(scores) == 3
    assert all(float(after) >= float(before) for before, after in scores)
    assert picture.stat().st_size > 10_000
