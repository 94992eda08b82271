"""PyTorch's meanings hold on the device. Its CPU gives every expected value."""

import copy
import io
import os
import random

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import brainfloat.torch as bt
from support import HAS_DEVICE, assert_as_on_cpu, assert_same, moved

pytestmark = pytest.mark.usefixtures("no_fallback")
EXACT = {"rtol": 0, "atol": 0}


def whole_numbers(*shape, dtype=torch.float32, seed=0):
    return torch.randint(-9, 10, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def test_the_back_end_is_the_one_asked_for():
    info = bt.device_info()
    assert (info["backend"] == "cpu") == (os.environ["BRAINFLOAT_BACKEND"] == "cpu")
    assert (info["dtype"], info["fallback"]) == ("bf16", None)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64])
def test_random_writes_through_views_match_the_cpu(dtype):
    """Results that still wait to be fused must keep the values that their operands had."""

    def program(x, y):
        rng = random.Random(1)
        tensors = [x, y]

        def view_of(tensor, rows, columns):
            if rng.random() < 0.3 and tensor.shape[0] >= columns and tensor.shape[1] >= rows:
                tensor = tensor.t()
            step = rng.choice([1, 2]) if tensor.shape[1] >= 2 * columns else 1
            top = rng.randint(0, tensor.shape[0] - rows)
            left = rng.randint(0, tensor.shape[1] - step * columns)
            return tensor[top : top + rows, left : left + step * columns : step]

        kept = []
        for _ in range(60):
            size = rng.choice([(7, 9), (3, 4), (3, 3)])
            target, source = (view_of(rng.choice(tensors), *size) for _ in range(2))
            action = rng.randrange(5)
            if action == 0:
                kept.append(target - source)
            elif action == 1:
                target.copy_(source.clone())
            elif action == 2:
                target.sub_(source + 1).clamp_(-9, 9)
            elif action == 3:
                target.fill_(rng.randint(-9, 9))
            else:
                tensors.append(rng.choice(tensors).clone())
        return kept, tensors

    assert_as_on_cpu(
        program, whole_numbers(7, 9, dtype=dtype), whole_numbers(7, 9, dtype=dtype, seed=1), **EXACT
    )


def test_a_fused_chain_rounds_after_every_op():
    def program(x, y):
        for _ in range(12):
            x = (x * y + 3) * 0.5 - y[0]
        return x

    torch.manual_seed(0)
    assert_as_on_cpu(program, torch.randn(5, 33).bfloat16(), torch.randn(5, 33).bfloat16(), **EXACT)


def test_results_keep_the_order_of_their_operands_in_memory():
    x = whole_numbers(2, 3, 4, 5).to(memory_format=torch.channels_last)
    ours = bt.to(torch.zeros(2, 3, 4, 5)).to(memory_format=torch.channels_last).copy_(x)
    assert (ours * 2).stride() == (x * 2).stride() == ours.clone().stride()
    assert_same((ours * 2).permute(0, 2, 3, 1).view(-1), (x * 2).permute(0, 2, 3, 1).view(-1))


TYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
TYPES += [torch.bfloat16, torch.float16, torch.float32]


@pytest.mark.parametrize("dtype", TYPES)
def test_types_promote_and_wrap(dtype):
    def program(x, small, scalar):
        results = [x + 1, x * 2.5, x * small, x * 100, x + scalar, x / 4, x > 0.5, x == small]
        return results + [x.sum(), x.to(torch.int8), x.bool(), torch.cat([x, small])]

    x = whole_numbers(12).abs().to(dtype)
    assert_as_on_cpu(program, x, whole_numbers(12, dtype=torch.int8, seed=1), torch.tensor(1.5))


def test_integer_arithmetic_is_exact():
    def program(a, b):
        results = [a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a & b, a | b, a ^ b]
        results += [~a, -a, a.abs(), a >> 3, b << 4, b**3, b ** b.abs(), a.maximum(b), a.argmax()]
        return results + [a.sort().values, a.cumsum(0), b.prod(), a.min(), a[b % 6], a.clamp(min=0)]

    a = torch.tensor([2**30 + 1, -(2**30) - 1, 16_777_217, -7, 0, 2**30])
    assert_as_on_cpu(program, a, torch.tensor([3, 7, -2, -1, 5, -4]), **EXACT)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x + x,
        lambda x: x * 3 - x,
        lambda x: x.repeat(3).sum(),
        lambda x: x.repeat(3).cumsum(0),
        lambda x: x**2,
        lambda x: (x.float() * 8).long(),
        lambda x: torch.full_like(x, 2**40),
        lambda x: x.copy_(torch.tensor([2**31])),
    ],
)
def test_an_int64_that_does_not_fit_is_an_error(program):
    with pytest.raises(OverflowError, match="32 bits"):
        program(bt.to(torch.tensor([2**30]))).cpu()
    assert (bt.to(torch.tensor([2**30])) - 1).item() == 2**30 - 1


def test_faults_that_only_the_device_sees_raise_at_the_read():
    x = bt.to(torch.arange(6).view(2, 3))
    with pytest.raises(RuntimeError, match="zero"):
        (x // x).cpu()
    for indices in [([2], [0]), ([0], [3]), ([1], [-4]), ([-3], [2])]:
        with pytest.raises(IndexError):
            x[tuple(bt.to(torch.tensor(index)) for index in indices)].cpu()
    assert x.sum().item() == 15


def test_indexing():
    def program(x, ids):
        reads = [
            x[ids],
            x[:, ids],
            x[ids, :, ids],
            x[x > 2],
            x[..., ids[:, None], ids],
            x.nonzero(),
        ]
        x[ids[:2]] = 1
        x[x < -5] = 0
        x[:, ids[1:], ids[1:]] += 2
        x.index_put_((ids, ids), x[0, 0].clone(), accumulate=True)
        return reads

    assert_as_on_cpu(
        program, whole_numbers(3, 4, 5, dtype=torch.bfloat16), torch.tensor([-1, 0, 2]), **EXACT
    )


def test_a_pooling_window_far_larger_than_the_image():
    def program(x):
        return F.avg_pool2d(x, 50_000, ceil_mode=True), F.max_pool2d(x, 50_000, ceil_mode=True)

    assert_as_on_cpu(program, whole_numbers(2, 3, 4, 5))


def test_out_forms_resize_their_target():
    def program(x, out):
        torch.add(x, 1, out=out)
        torch.mul(x[0], 2, out=out[1])
        return out.resize_(4, 4)[:2].clone(), out.resize_(2)

    assert_as_on_cpu(program, whole_numbers(2, 4), torch.empty(0))


def test_gradients_through_views_and_writes():
    def program(x, w):
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        y = F.linear(x, w, w[:, 0])
        y[0] *= 2
        y[:, 1:] = F.layer_norm(y[:, :-1].clone(), [3])
        heads = y.view(1, 2, 3, 2)
        loss = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).log_softmax(-1)
        return torch.autograd.grad(loss.sum(), [x, w])

    torch.manual_seed(0)
    assert_as_on_cpu(program, torch.randn(3, 5), torch.randn(4, 5), rtol=1e-4, atol=1e-5)


def test_a_change_to_what_autograd_saved_is_noticed():
    y = bt.to(torch.ones(3)).requires_grad_().exp()
    y[0] = 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD, torch.optim.RMSprop])
def test_optimisers_keep_their_state_on_the_device(kind):
    torch.manual_seed(0)
    theirs = torch.nn.Linear(5, 3)
    ours = moved(theirs)
    x = torch.randn(8, 5)
    options = {} if kind is torch.optim.AdamW else {"momentum": 0.9}
    for model, inputs in ((theirs, x), (ours, bt.to(x))):
        optimizer = kind(model.parameters(), lr=0.01, **options)
        for _ in range(4):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
    assert_same(list(ours.parameters()), list(theirs.parameters()), rtol=1e-4, atol=1e-6)
    state = [each for each in optimizer.state[ours.weight].values() if getattr(each, "ndim", 0)]
    assert state and all(bt.to(each) is each for each in state)


def test_a_moved_module_keeps_its_ties_and_comes_back():
    theirs = torch.nn.Sequential(torch.nn.Embedding(6, 4), torch.nn.Linear(4, 6, bias=False))
    theirs[1].weight = theirs[0].weight
    ours = moved(theirs).bfloat16()
    assert ours[1].weight is ours[0].weight and isinstance(ours[0].weight, torch.nn.Parameter)
    ids = torch.tensor([1, 5])
    assert_same(ours(bt.to(ids)), theirs.bfloat16()(ids))
    assert_same(ours.cpu()(ids), theirs(ids), **EXACT)


def test_saving_loading_and_copying(tmp_path):
    torch.manual_seed(0)
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.BatchNorm1d(5)).bfloat16().eval()
    ours = moved(theirs)
    torch.save(ours.state_dict(), tmp_path / "weights.pt")
    assert_same(
        dict(torch.load(tmp_path / "weights.pt", map_location="cpu")),
        dict(theirs.state_dict()),
        **EXACT,
    )

    twin = copy.deepcopy(ours)
    for tensor in ours.state_dict().values():
        tensor.zero_()
    assert_same(dict(twin.state_dict()), dict(theirs.state_dict()), **EXACT)
    ours.load_state_dict(torch.load(tmp_path / "weights.pt"))
    x = torch.randn(4, 3).bfloat16()
    assert_same(ours(bt.to(x)), twin(bt.to(x)).cpu(), **EXACT)

    buffer = io.BytesIO()
    view = bt.to(torch.arange(12).view(3, 4))[1:, ::2]
    torch.save(view, buffer)
    buffer.seek(0)
    assert_same(torch.load(buffer) + 1, torch.arange(12).view(3, 4)[1:, ::2] + 1)


def test_printing_and_reading():
    x = bt.to(torch.tensor([[1.5, -2]], dtype=torch.bfloat16))
    assert repr(x).startswith("tensor([[ 1.5000, -2.0000]], ") and "brainfloat" in repr(x)
    assert (x.tolist(), f"{x[0, 0]:.2f}", bool(x[0, 1] < 0)) == ([[1.5, -2.0]], "1.50", True)
    assert x.float().cpu().numpy().tolist() == [[1.5, -2.0]]


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_a_loader_may_ask_for_pinned_memory():
    rows = whole_numbers(4, 3)
    batches = torch.utils.data.DataLoader(rows, batch_size=2, pin_memory=True)
    assert_same(torch.cat(bt.to(list(batches))), rows)


def test_containers_move_whole():
    batch = bt.to({"ids": torch.tensor([1]), "pair": (torch.ones(1), "name"), "list": [None]})
    assert bt.to(batch["ids"]) is batch["ids"] and bt.to(batch["pair"][0]) is batch["pair"][0]
    assert (batch["pair"][1], batch["list"]) == ("name", [None])


def test_autocast_narrows_products_and_keeps_gradients_wide():
    model = moved(torch.nn.Linear(4, 4))
    with bt.autocast():
        y = model(bt.to(torch.randn(2, 4)))
        loss = F.cross_entropy(y, bt.to(torch.tensor([0, 3])))
    loss.backward()
    assert (y.dtype, loss.dtype, model.weight.grad.dtype) == (
        torch.bfloat16,
        torch.float32,
        torch.float32,
    )
    assert model(bt.to(torch.randn(2, 4))).dtype == torch.float32
    if HAS_DEVICE:
        with torch.autocast("brainfloat"):
            assert model(bt.to(torch.randn(2, 4))).dtype == torch.bfloat16


def test_random_numbers_follow_the_seed_and_their_laws():
    def draw(seed):
        torch.manual_seed(seed)
        x = bt.to(torch.ones(40_000))
        return torch.stack([torch.rand_like(x), torch.randn_like(x), F.dropout(x, 0.25)]).cpu()

    first = draw(1)
    assert torch.equal(first, draw(1)) and not torch.equal(first, draw(2))
    torch.testing.assert_close(first.mean(1), torch.tensor([0.5, 0, 1]), rtol=0, atol=0.02)
    torch.testing.assert_close(first.var(1), torch.tensor([1 / 12, 1, 1 / 3]), rtol=0.04, atol=0)


def test_sampling_and_generators_draw_what_the_cpu_does():
    def program(weights):
        torch.manual_seed(3)
        noise = torch.empty_like(weights).normal_(generator=torch.Generator().manual_seed(4))
        return weights.multinomial(1), weights.multinomial(5), noise

    assert_as_on_cpu(program, torch.rand(6, 50), **EXACT)


def test_checkpointing_replays_dropout():
    def gradient(wrap):
        torch.manual_seed(0)
        x = bt.to(torch.ones(64)).requires_grad_()
        wrap(lambda x: F.dropout(x * x), x).sum().backward()
        return x.grad.cpu()

    replayed = gradient(lambda f, x: checkpoint(f, x, use_reentrant=False))
    assert torch.equal(replayed, gradient(lambda f, x: f(x))) and 0 < replayed.count_nonzero() < 64
