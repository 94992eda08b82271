"""Prints docs/pytorch-ops.md, from the kernels' declarations."""

import sys

from brainfloat.torch._ops import decompositions
from brainfloat.torch._table import DECLARED

OPENING = """\
# The ops of the PyTorch device

`python/tests/op_table.py` writes this page from the code. It has the names that PyTorch's
dispatcher uses, without a leading or trailing underscore. Each op also has its in-place and `out=`
forms. Views cost no work, and most other functions, such as `matmul`, `einsum` and `cross_entropy`,
are written by PyTorch in terms of these. Any other op
[runs on PyTorch's CPU](pytorch.md#fallbacks-and-errors).

| kind | ops |
|---|---|
"""


def row(kind, names):
    shown = sorted({name.partition(".")[0].strip("_") for name in names})
    return f"| {kind} | {', '.join(f'`{name}`' for name in shown)} |\n"


def page():
    groups = {module.rpartition(".")[2]: names for module, names in sorted(DECLARED.items())}
    # Its other names belong to the CPU, and differ between versions of PyTorch.
    groups["attention"] = ["scaled_dot_product_attention"]
    groups["layers"] = groups["layers"] | {"thnn_fused_lstm_cell", "thnn_fused_gru_cell"}
    groups["through PyTorch's decompositions"] = decompositions.NAMES
    return OPENING + "".join(row(kind, names) for kind, names in groups.items())


if __name__ == "__main__":
    sys.stdout.write(page())
