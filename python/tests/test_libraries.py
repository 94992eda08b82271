"""Stock transformers, PEFT and diffusers, on tiny random models, against PyTorch's CPU."""

import contextlib
import copy
import gc

import accelerate
import diffusers
import peft
import pytest
import torch
import transformers

import brainfloat.torch as bt
from support import HAS_DEVICE, assert_same, error_of, moved

CLOSE = {"rtol": 1e-3, "atol": 1e-4}


def tiny_llama(layers=2, width=32):
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "intermediate_size": 48, "num_hidden_layers": layers}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=96, initializer_range=0.2, **sizes, **heads)
    return transformers.LlamaForCausalLM(config).eval()


def tiny_resnet():
    torch.manual_seed(0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}
    return transformers.ResNetForImageClassification(
        transformers.ResNetConfig(num_labels=4, **sizes)
    )


@pytest.mark.parametrize(
    "options", [{}, {"do_sample": True, "top_p": 0.9}, {"num_beams": 3}], ids=str
)
def test_generation_from_a_padded_batch(no_fallback, options):
    theirs = tiny_llama()
    ids = torch.tensor([[0, 0, 5, 9], [7, 3, 8, 4]])
    answers = []
    for model, move in ((moved(theirs), bt.to), (theirs, lambda x: x)):
        torch.manual_seed(1)
        inputs = move({"input_ids": ids, "attention_mask": (ids > 0).long()})
        answers.append(
            model.generate(
                **inputs, max_new_tokens=6, pad_token_id=0, repetition_penalty=1.2, **options
            )
        )
    assert_same(*answers)


def test_t5_whose_position_buckets_cast_an_infinity(no_fallback):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    theirs = transformers.T5Model(transformers.T5Config(vocab_size=32, **sizes)).eval()
    ids = {"input_ids": torch.randint(32, (1, 20)), "decoder_input_ids": torch.randint(32, (1, 3))}
    assert_same(moved(theirs)(**bt.to(ids))[0], theirs(**ids)[0], **CLOSE)


@pytest.mark.filterwarnings("ignore:brainfloat runs")
def test_a_mixture_of_experts():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 64}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 4}
    theirs = transformers.MixtralForCausalLM(transformers.MixtralConfig(**sizes, **heads)).eval()
    ids = torch.randint(64, (2, 7))
    assert_same(moved(theirs)(bt.to(ids)).logits, theirs(ids).logits, **CLOSE)


def tiny_pipeline():
    torch.manual_seed(0)
    shared = {"block_out_channels": (8, 16), "norm_num_groups": 4}
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        layers_per_block=1,
        cross_attention_dim=16,
        attention_head_dim=2,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        **shared,
    )
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
    }
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    encoder = transformers.CLIPTextModel(
        transformers.CLIPTextConfig(vocab_size=32, eos_token_id=2, **sizes)
    )
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    vae = diffusers.AutoencoderKL(**blocks, **shared)
    return diffusers.StableDiffusionPipeline(
        vae, encoder, Letters(), unet, scheduler, None, None, requires_safety_checker=False
    )


class Letters:
    """A tokenizer, as far as the pipeline needs one."""

    model_max_length = 8
    added_tokens_encoder = {}

    def tokenize(self, text):
        return []

    def __call__(self, texts, **_):
        texts = [texts] if isinstance(texts, str) else texts
        ids = [[3 + ord(letter) % 29 for letter in text.ljust(7)[:7]] + [2] for text in texts]
        return transformers.BatchEncoding({"input_ids": torch.tensor(ids)})


def test_text_to_image(no_fallback):
    def draw(dtype, on_device):
        pipeline = tiny_pipeline().to(dtype=dtype)
        if on_device and HAS_DEVICE:
            pipeline.to("brainfloat")
        elif on_device:
            bt.to([pipeline.text_encoder, pipeline.unet, pipeline.vae])
        latents = torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(0)).to(dtype)
        return pipeline("a boat", num_inference_steps=3, latents=latents, output_type="pt").images

    exact = draw(torch.float32, False)
    assert_same(draw(torch.float32, True), exact, rtol=0, atol=1e-3)
    assert error_of(draw(torch.bfloat16, True), exact) < 2 * error_of(
        draw(torch.bfloat16, False), exact
    )


def losses_of(model, batch, precision, steps=20):
    optimizer = torch.optim.AdamW(
        [each for each in model.parameters() if each.requires_grad], lr=2e-3
    )
    losses = []
    for _ in range(steps):
        with precision():
            loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach().float().cpu())
    return torch.stack(losses)


def lora_task():
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj", "down_proj"])
    model = peft.get_peft_model(tiny_llama(), config).train()
    ids = torch.randint(96, (2, 12))
    return model, {"input_ids": ids, "labels": ids.masked_fill(ids < 9, -100)}


def resnet_task():
    model = tiny_resnet().train()
    return model, {"pixel_values": torch.randn(16, 3, 24, 24), "labels": torch.randint(4, (16,))}


@pytest.mark.parametrize("task", [lora_task, resnet_task])
@pytest.mark.parametrize("mixed", [False, True], ids=["f32", "autocast"])
def test_training_gives_the_losses_of_the_cpu(no_fallback, task, mixed):
    model, batch = task()
    ours = losses_of(moved(model), bt.to(batch), bt.autocast if mixed else contextlib.nullcontext)
    theirs = losses_of(model, batch, lambda: torch.autocast("cpu", torch.bfloat16, enabled=mixed))
    print("largest difference:", (ours / theirs - 1).abs().max().item())
    assert theirs[-1] < 0.9 * theirs[0]
    torch.testing.assert_close(ours, theirs, rtol=0.03 if mixed else 0.005, atol=0)


@pytest.mark.skipif(not HAS_DEVICE, reason="a Trainer needs a device that PyTorch knows")
def test_a_trainer_uses_the_device_that_it_is_told(no_fallback, monkeypatch, tmp_path):
    def train(device):
        monkeypatch.setenv("ACCELERATE_TORCH_DEVICE", device)
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        options = {"max_steps": 3, "learning_rate": 0.01, "optim": "adamw_torch", "report_to": []}
        examples = [{"input_ids": [n, 2, 3, 4], "labels": [n, 2, 3, 4]} for n in range(8)]
        model = tiny_llama(layers=1)
        arguments = transformers.TrainingArguments(tmp_path, **options)
        loss = transformers.Trainer(model, arguments, train_dataset=examples).train().training_loss
        assert model.device.type == device
        return loss

    assert train("brainfloat") == pytest.approx(train("cpu"), rel=1e-4)


def test_a_decoded_token_is_few_dispatches_and_no_readback(no_fallback):
    @torch.no_grad()
    def cost(layers):
        model = moved(tiny_llama(layers, width=128).bfloat16())
        ids = bt.to(torch.tensor([[1, 2, 3]]))
        cache = model(ids).past_key_values
        bt.synchronize()
        before = bt.counters()
        logits = model(ids[:, :1], past_key_values=cache).logits
        assert bt.counters()["readbacks"] == before["readbacks"]
        logits.cpu()
        return bt.counters()["dispatches"] - before["dispatches"]

    per_layer = (cost(4) - cost(2)) / 2
    print("dispatches a layer:", per_layer)
    # The other way to the device gets attention with its heads repeated.
    assert per_layer <= (25 if HAS_DEVICE else 30)


def test_views_cost_nothing():
    x = bt.to(torch.ones(4, 6))
    bt.synchronize()
    before = bt.counters()
    views = [x.t(), x.view(-1), x[1:, ::2], x.unsqueeze(0).expand(3, 4, 6), *x.split(2), x.detach()]
    bt.synchronize()
    # A GPU counts the end of each submission.
    assert bt.counters()["dispatches"] - before["dispatches"] == (
        bt.device_info()["backend"] != "cpu"
    )
    assert {view.untyped_storage().data_ptr() for view in views} == {x.data_ptr()}


def test_weights_take_two_bytes_each_and_are_freed():
    model = torch.nn.Linear(1001, 777, bias=False).bfloat16()
    gc.collect()
    before = bt.memory_allocated()
    ours = bt.to(copy.deepcopy(model))
    assert 0 <= bt.memory_allocated() - before - 2 * 1001 * 777 < 16
    if HAS_DEVICE:
        assert torch.accelerator.memory_allocated() == bt.memory_allocated()
    del ours
    gc.collect()
    assert bt.memory_allocated() == before
