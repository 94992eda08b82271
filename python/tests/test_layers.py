"""The layers of `torch.nn` that PyTorch runs in a way of their own on a device."""

import pytest
import torch
from torch import nn

import brainfloat.torch as bt
from support import HAS_DEVICE, assert_same, moved

CLOSE = {"rtol": 1e-4, "atol": 1e-5}
PADDING = torch.tensor([[False, False, True], [False, False, False]])
FUTURE = torch.ones(3, 3, dtype=torch.bool).triu(1)


@pytest.mark.filterwarnings("ignore:brainfloat runs")
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_and_their_gradients(request, kind):
    # An older PyTorch runs an LSTM as one op of its CPU's.
    if HAS_DEVICE or kind is nn.GRU:
        request.getfixturevalue("no_fallback")
    torch.manual_seed(0)
    theirs, x = kind(4, 5, bidirectional=True), torch.randn(3, 2, 4)
    results = []
    for layer, given in ((moved(theirs), bt.to(x)), (theirs, x)):
        y, states = layer(given)
        results.append([y, states, torch.autograd.grad(y.square().sum(), list(layer.parameters()))])
    assert_same(*results, **CLOSE)


@pytest.mark.filterwarnings("ignore:.*nested")
@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_an_encoder_in_evaluation(no_fallback, norm_first):
    torch.manual_seed(0)
    options = {"activation": "gelu" if norm_first else "relu", "norm_first": norm_first}
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
    theirs, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 3, 8)
    ours = moved(theirs)
    for masks in ([None, None], [None, PADDING], [FUTURE, None], [FUTURE, PADDING]):
        # What a padded place gives is unspecified.
        assert_same(ours(*bt.to([x, *masks]))[:, :2], theirs(x, *masks)[:, :2], **CLOSE)


@torch.no_grad()
def test_self_attention_in_evaluation_gives_its_weights(no_fallback):
    torch.manual_seed(0)
    theirs, x = nn.MultiheadAttention(8, 2, batch_first=True).eval(), torch.randn(2, 3, 8)
    y = bt.to(x)
    assert_same(moved(theirs)(y, y, y, bt.to(PADDING)), theirs(x, x, x, PADDING), **CLOSE)
