"""Saves the logits that mlx-lm gives in fp32 for a model, which it loads as a user would.

usage: with_mlx.py MODEL IDS OUT [BITS]
With BITS, mlx-lm first quantises the model, in groups of 64.
"""

import sys

import mlx.core as mx
from mlx_lm import load
from mlx_lm.utils import dequantize_model, quantize_model

folder, ids, out, *bits = sys.argv[1:]
model, _, config = load(folder, return_config=True)
if bits:
    model, _ = quantize_model(model, config, 64, int(bits[0]))
model.set_dtype(mx.float32)
# The values are the same, and MLX's quantised matmul takes minutes on a CPU.
model = dequantize_model(model)
logits = model(mx.array([[int(token) for token in ids.split(",")]]))[0]
mx.save_safetensors(out, {"logits": logits})
