#!/usr/bin/env python3
"""Download a SmolLM2 model and write it as one GGUF file in Q8_0, with smollm2-tools.jinja.

Needs gguf, huggingface_hub, ml_dtypes, numpy and safetensors.
"""

import argparse
import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (registers bfloat16 with numpy)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open

Q8_0 = gguf.GGMLQuantizationType.Q8_0


def add_settings(writer, config):
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer, config, tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template((Path(__file__).parent / "smollm2-tools.jinja").read_text())


def add_tensors(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = config["hidden_size"] // config["num_attention_heads"]
    with safe_open(path, "numpy") as weights:
        for key in weights.keys():
            name, values = names.get_name(key, (".weight",)), weights.get_tensor(key).astype(np.float32)
            if "attn_q" in name or "attn_k" in name:
                # GGUF rotates neighbouring channels; Hugging Face pairs channel i with i + head / 2.
                values = values.reshape(-1, 2, head // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            if values.ndim == 1:
                writer.add_tensor(name, values)
            else:
                writer.add_tensor(name, gguf.quantize(values, Q8_0), raw_dtype=Q8_0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", required=True, help="the Hugging Face repository")
    options = parser.parse_args()
    if options.file.exists():
        return
    source = Path(snapshot_download(options.model, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"]))
    config = json.loads((source / "config.json").read_text())
    options.file.parent.mkdir(parents=True, exist_ok=True)
    partial = options.file.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_name(options.model)
    add_settings(writer, config)
    add_tokenizer(writer, config, json.loads((source / "tokenizer.json").read_text()))
    add_tensors(writer, config, source / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(options.file)


if __name__ == "__main__":
    main()
