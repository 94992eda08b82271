"""Writes a Llama checkpoint in llama.cpp's format, keeping the bf16 bits."""

import json
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file


def interleave_halves(weight: torch.Tensor, heads: int) -> torch.Tensor:
    """llama.cpp rotates neighbouring values, where transformers pairs a head's two halves."""
    return weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def add_tokenizer(writer: gguf.GGUFWriter, model: Path) -> None:
    """SmolLM2's, with its chat template."""
    definition = json.loads((model / "tokenizer.json").read_text())
    vocabulary = definition["model"]["vocab"]
    controls = {token["content"] for token in definition["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    kinds = [gguf.TokenType.CONTROL if t in controls else gguf.TokenType.NORMAL for t in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(model, load_merges=True).add_to_gguf(writer, quiet=True)


def write_gguf(model: Path, path: Path) -> None:
    config = json.loads((model / "config.json").read_text())
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    partial = path.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    add_tokenizer(writer, model)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, weight in load_file(model / "model.safetensors").items():
        assert weight.dtype == torch.bfloat16
        name = names.get_name(key, try_suffixes=[".weight"])
        if "q_proj" in key or "k_proj" in key:
            weight = interleave_halves(weight, heads if "q_proj" in key else kv_heads)
        if weight.ndim == 1:  # llama.cpp wants norm weights in f32
            writer.add_tensor(name, weight.float().numpy())
        else:
            bits = weight.contiguous().view(torch.int16).numpy()
            writer.add_tensor(name, bits, raw_dtype=gguf.GGMLQuantizationType.BF16)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)
