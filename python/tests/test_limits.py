"""What the device lacks, and what happens when it runs short or is lost."""

import pytest
import torch

import brainfloat.torch as bt
from support import HAS_DEVICE, assert_as_on_cpu, assert_same, run_python


def test_a_missing_op_runs_on_the_cpu_with_one_warning():
    x = torch.randn(4, 3)
    with pytest.warns(UserWarning, match="aten.linalg_svd") as warnings:
        for _ in range(2):
            values = torch.linalg.svd(bt.to(x)).S
    assert len(warnings) == 1 and bt.fallbacks()["aten.linalg_svd"] == 2
    assert bt.to(values) is values
    assert_same(values, torch.linalg.svd(x).S)


@pytest.mark.filterwarnings("ignore:brainfloat runs")
def test_missing_types_keep_their_precision_and_aliases():
    def program(x):
        x[1:].t()[0] += 1e-12
        wave = torch.complex(x, -x).conj() * 2
        return x.exp(), x.float() + 1, torch.view_as_real(wave), x.float().view(torch.int32) >> 8

    assert_as_on_cpu(program, torch.rand(3, 4, dtype=torch.float64), rtol=1e-15, atol=0)


def test_the_fallback_can_be_forbidden(no_fallback):
    with pytest.raises(NotImplementedError, match="aten.lgamma .*BRAINFLOAT_FALLBACK=0"):
        bt.to(torch.ones(2)).lgamma()


def test_a_wrong_call_gets_pytorchs_own_error_and_is_not_counted():
    x = bt.to(torch.ones(2, 3))
    before = bt.fallbacks()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        x @ x
    with pytest.raises(RuntimeError, match="must match the size"):
        x + x.t()
    with pytest.raises(RuntimeError, match="can't be cast"):
        x.long().mul_(0.5)
    if HAS_DEVICE:
        with pytest.raises(RuntimeError, match="same device"):
            x + torch.ones(3)
    assert bt.fallbacks() == before


def test_large_weights_little_memory_a_fork_and_a_lost_device():
    """These need a device of their own, and a process is slow to start."""
    printed = run_python(
        """
        import copy, os, torch, pytest
        import brainfloat.torch as bt
        from brainfloat.torch._device import core

        theirs = torch.nn.Sequential(torch.nn.Embedding(1001, 600), torch.nn.Linear(600, 1001))
        theirs[1].weight = theirs[0].weight
        theirs.requires_grad_(False)
        ours = bt.to(copy.deepcopy(theirs))
        ids = torch.tensor([[0, 500, 1000]])
        torch.testing.assert_close(ours(bt.to(ids)).cpu(), theirs(ids), rtol=1e-4, atol=1e-3)
        x = torch.randn(2, 600, requires_grad=True)
        [got], [expected] = (
            torch.autograd.grad(model[1](move(x)).sum(), x)
            for model, move in ((ours, bt.to), (theirs, lambda x: x))
        )
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-3)
        assert torch.equal(ours.bfloat16()[0](bt.to(ids)).cpu(), theirs.bfloat16()[0](ids))
        assert torch.equal(ours[0].weight.cpu(), theirs[0].weight)

        held = []
        with pytest.raises(torch.cuda.OutOfMemoryError):
            for _ in range(100):
                held.append(bt.to(torch.ones(200_000)))
        assert len(held) > 10
        held.clear()
        assert bt.to(torch.ones(200_000)).sum().item() == 200_000

        if os.fork() == 0:
            with pytest.raises(RuntimeError, match="spawn"):
                bt.to(ids)
            os._exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7

        core.destroy()
        with pytest.raises(RuntimeError, match="device was lost"):
            ours[0](bt.to(ids)).cpu()
        print("alive")
        """,
        BRAINFLOAT_MAX_TENSOR_BYTES=str(1 << 20),
        BRAINFLOAT_MEMORY_LIMIT=str(16 << 20),
        BRAINFLOAT_FALLBACK="0",
    )
    assert printed == "alive\n"
