"""Published models through stock transformers.

In bf16, the device may be at most twice as far from the CPU's f32 result as the CPU's own bf16 is.
"""

import gc
import os
import subprocess

import pytest
import torch
import transformers

import brainfloat.torch as bt
from support import error_of, moved
from test_libraries import lora_task, losses_of

pytestmark = pytest.mark.usefixtures("no_fallback")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load(kind, name):
    return getattr(transformers, kind).from_pretrained(name).float().eval()


@torch.no_grad()
def check_outputs(model, inputs):
    exact = model(**inputs)[0]
    model = model.bfloat16()
    inputs = {name: x.bfloat16() if x.is_floating_point() else x for name, x in inputs.items()}
    ours = moved(model)
    errors = [error_of(ours(**bt.to(inputs))[0], exact), error_of(model(**inputs)[0], exact)]
    print(f"relative error in bf16: {errors[0]:.4f}, and on the CPU {errors[1]:.4f}")
    assert errors[0] < 2 * errors[1]


def check_generation(model, inputs, *variants):
    """In f32, where no near tie can turn the other way."""
    ours = moved(model)
    for options in variants:
        answers = []
        for each, given in ((ours, bt.to(inputs)), (model, inputs)):
            torch.manual_seed(0)
            answers.append(each.generate(**given, max_new_tokens=12, **options).tolist())
        assert answers[0] == answers[1]


def tokens(name, *texts):
    return dict(
        transformers.AutoTokenizer.from_pretrained(name)(
            list(texts), padding=len(texts) > 1, return_tensors="pt"
        )
    )


def picture():
    rows, columns = torch.meshgrid(
        torch.linspace(-1, 1, 224), torch.linspace(-1, 1, 224), indexing="ij"
    )
    return torch.stack([(9 * rows * columns).sin(), rows, (rows.hypot(columns) < 0.6).float()])[
        None
    ]


def test_smollm2():
    model = load("AutoModelForCausalLM", SMOLLM2)
    inputs = tokens(SMOLLM2, "The capital of France is")
    check_generation(model, inputs, {"do_sample": False}, {"do_sample": True, "top_p": 0.9})
    check_outputs(model, inputs)


def test_vit():
    check_outputs(
        load("AutoModelForImageClassification", "google/vit-base-patch16-224"),
        {"pixel_values": picture()},
    )


def test_flan_t5_with_beams():
    model = load("AutoModelForSeq2SeqLM", "google/flan-t5-small")
    inputs = tokens("google/flan-t5-small", "Translate to German: Good morning, my friend.")
    check_generation(model, inputs, {"num_beams": 3})
    check_outputs(model, inputs | {"decoder_input_ids": torch.tensor([[0, 1756, 35]])})


def test_minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    check_outputs(
        load("AutoModel", name), tokens(name, "A short one.", "And one that is a little longer.")
    )


def test_resnet50():
    check_outputs(
        load("AutoModelForImageClassification", "microsoft/resnet-50"), {"pixel_values": picture()}
    )


def test_whisper():
    model = load("WhisperForConditionalGeneration", "openai/whisper-tiny")
    time = torch.arange(32_000) / 16_000
    sound = (2000 * time * (1 + time)).sin() * (6 * time).sin()
    extractor = transformers.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    inputs = dict(extractor(sound.numpy(), sampling_rate=16_000, return_tensors="pt"))
    check_generation(model, inputs, {"language": "en"})
    check_outputs(model, inputs | {"decoder_input_ids": torch.tensor([[50258, 50259, 50359]])})


def test_memory_stays_flat_over_a_thousand_steps():
    def resident():
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))

    model, batch = lora_task()
    model, batch = moved(model), bt.to(batch)
    held = []
    for steps in (100, 900):
        losses_of(model, batch, bt.autocast, steps)
        gc.collect()
        held.append((bt.memory_allocated(), resident()))
    print("bytes on the device and in the process:", held)
    assert held[1][0] == held[0][0] and held[1][1] - held[0][1] < 16 << 20
