"""Saves the logits that mlx-lm gives for a model, which it loads as a user would.

usage: with_mlx.py MODEL IDS OUT [own|f32] [BITS]
With BITS, mlx-lm first quantises the model, in groups of 64.
"""

import sys

import mlx.core as mx
from mlx_lm import load
from mlx_lm.utils import quantize_model

folder, ids, out, dtype, *bits = sys.argv[1:]
model, _, config = load(folder, return_config=True)
if bits:
    model, _ = quantize_model(model, config, 64, int(bits[0]))
if dtype == "f32":
    model.set_dtype(mx.float32)
logits = model(mx.array([[int(token) for token in ids.split(",")]]))[0]
mx.save_safetensors(out, {"logits": logits.astype(mx.float32)})
