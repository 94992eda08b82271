"""The table of ops, and the guide's distributed program. `full/` runs the docs' other code."""

import re
import socket
import subprocess
import sys

import pytest

import op_table
from conftest import ROOT
from support import run_python


def test_the_table_of_ops_is_current():
    assert (ROOT / "docs/pytorch-ops.md").read_text() == op_table.page()


def test_two_processes_get_the_losses_of_one_on_the_cpu(tmp_path, no_fallback):
    guide = (ROOT / "docs/guides/pytorch.md").read_text()
    program = re.search(r'```python title="train.py"\n(.*?)```', guide, re.DOTALL)[1]
    (tmp_path / "train.py").write_text(program)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "train.py"]
    two = subprocess.check_output(command, cwd=tmp_path, text=True)

    plain = "class bt: to = all_reduce_gradients = lambda value: value"
    alone = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "RANK": "0", "WORLD_SIZE": "1"}
    one = run_python(program.replace("import brainfloat.torch as bt", plain), **alone)
    expected = [float(loss) for loss in one.split()]
    assert len(expected) == 8
    assert [float(loss) for loss in two.split()] == pytest.approx(expected, rel=1e-4)
