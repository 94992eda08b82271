"""The kernels of PyTorch's ops. Each takes its op's arguments, less the defaults at their end."""

from brainfloat.torch._ops import (
    activations,
    arithmetic,
    attention,
    creation,
    decompositions,
    functions,
    images,
    indexing,
    layers,
    norms,
    products,
    random,
    reductions,
)

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "creation",
    "functions",
    "images",
    "indexing",
    "layers",
    "norms",
    "products",
    "random",
    "reductions",
]

decompositions.declare()
