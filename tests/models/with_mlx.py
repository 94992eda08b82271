"""Saves the logits that mlx-lm gives in fp32 for a model, which it loads as a user would.

usage: with_mlx.py MODEL IDS OUT [BITS [FOLDER]]
With BITS, mlx-lm first quantises the model in groups of 64, and saves it if there is a FOLDER.
"""

import sys
from pathlib import Path

import mlx.core as mx
from mlx_lm.utils import dequantize_model, load_model, quantize_model, save_config, save_model

folder, ids, out, *rest = sys.argv[1:]
model, config = load_model(Path(folder))
if rest:
    model, config = quantize_model(model, config, 64, int(rest[0]))
for copy in map(Path, rest[1:]):
    save_model(copy, model)
    save_config(config, copy / "config.json")
model.set_dtype(mx.float32)
# The values are the same, and MLX's quantised matmul takes minutes on a CPU.
model = dequantize_model(model)
logits = model(mx.array([[int(token) for token in ids.split(",")]]))[0]
mx.save_safetensors(out, {"logits": logits})
