"""The Python in the docs, as it stands there."""

import re

import pytest

from conftest import ROOT


def run(page):
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)), names)
    return names


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_pytorch_guide(no_fallback, capsys, tmp_path):
    losses = run("docs/guides/pytorch.md")["losses"]
    assert losses[-1] < 0.9 * losses[0] and "Paris" in capsys.readouterr().out
    assert (tmp_path / "pirate/adapter_model.safetensors").exists()


def test_the_packages_readme(tmp_path):
    losses = run("python/README.md")["result"].losses
    assert losses[-1] < 0.5 * losses[0]
    assert (tmp_path / "pirate/adapter_model.safetensors").exists()
