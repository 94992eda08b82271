"""What becomes of `out` when fine-tunes are killed, fail, or meet."""

import json
import shutil
import subprocess
import sys

import pytest

import brainfloat
from conftest import ROOT

FIXTURES = ROOT / "tests/fixtures"
DATA = FIXTURES / "lora/data.jsonl"
# Those with which PEFT gave the fixture's losses.
OPTIONS = {"steps": 20, "batch_size": 3, "max_length": 96, "shuffle": False, "warmup": 3}
OPTIONS |= {"learning_rate": 0.01, "weight_decay": 0.1, "max_grad_norm": 0.5}
LOAD = {"lora": str(FIXTURES / "lora/gemma3"), "dtype": "f32"}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = shutil.copytree(
        FIXTURES / "families/gemma3", tmp_path_factory.mktemp("model") / "base"
    )
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(FIXTURES / "lora" / name, folder)
    return folder


@pytest.fixture(scope="module")
def model(base):
    return brainfloat.load_model(base, **LOAD)


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_a_run_holds_its_folder_and_when_killed_resumes_to_the_losses_of_peft(
    base, model, tmp_path
):
    out = tmp_path / "adapter"
    program = f"""
import sys, brainfloat
def wait(step):
    if step.step == 6:
        print("waiting", flush=True)
        sys.stdin.read()
model = brainfloat.load_model({str(base)!r}, **{LOAD!r})
model.finetune({str(DATA)!r}, out={str(out)!r}, save_every=4, on_step=wait, **{OPTIONS!r})
"""
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", program], stdin=pipe, stdout=pipe) as child:
        try:
            assert child.stdout.readline().strip() == b"waiting"
            for choice in [{}, {"resume": True}, {"overwrite": True}]:
                with pytest.raises(brainfloat.Error, match="another run is writing"):
                    model.finetune(DATA, out=out, **choice, **OPTIONS)
            with pytest.raises(brainfloat.Error, match="another run is writing"):
                model.finetune(DATA, **OPTIONS | {"steps": 1, "warmup": 0}).save(out)
        finally:
            child.kill()
    steps = []
    result = model.finetune(DATA, out=out, resume=True, on_step=steps.append, **OPTIONS)
    expected = json.loads((FIXTURES / "lora/gemma3/expected.json").read_text())
    assert steps[0].step == 5
    assert result.losses == pytest.approx(expected["losses"], abs=5e-4)


def test_an_older_run_stands_until_the_one_that_replaces_it_has_ended_well(model, tmp_path):
    def run(**options):
        return model.finetune(DATA, out=tmp_path, **OPTIONS | {"warmup": 0, "steps": 4} | options)

    def interrupt(_):
        raise KeyboardInterrupt

    run(steps=1)
    older = contents(tmp_path)
    with pytest.raises(ValueError, match="`resume=True`.*`overwrite=True`"):
        run()
    with pytest.raises(OverflowError, match="is as it was"):
        run(overwrite=True, learning_rate=1e30)
    assert contents(tmp_path) == older
    with pytest.raises(KeyboardInterrupt):
        run(overwrite=True, on_step=interrupt)
    assert contents(tmp_path) == older | {".unfinished": False}
    assert len(run(resume=True).losses) == 4
    assert contents(tmp_path).keys() == older.keys() and contents(tmp_path) != older


def test_a_run_that_never_starts_leaves_no_folder(base, model, tmp_path):
    out = tmp_path / "a/b"
    for options, cause in [
        ({"out": out, "steps": -1}, "`steps`"),
        ({"out": out, "save_every": 0}, "`save_every`"),
        ({"out": out, "resume": True, "overwrite": True}, "not both"),
        ({"overwrite": True}, "`overwrite` needs `out`"),
        ({"out": base, "overwrite": True}, "holds a model"),
    ]:
        with pytest.raises(brainfloat.Error, match=cause):
            model.finetune(DATA, **options)
    assert contents(tmp_path) == {}
