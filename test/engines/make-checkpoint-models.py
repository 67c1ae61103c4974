#!/usr/bin/env python3
"""Write two variants of the tiny model that llama.cpp can resume only at checkpoints.

sliding/tiny.gguf is a Gemma 3 whose first layer sees only a sliding window. hybrid/tiny.gguf is an LFM2 whose first
layer is recurrent. Both take their tokenizer, their template and most of their weights from the GGUF file given.
"""

import argparse
from pathlib import Path

import gguf
import numpy as np

SLIDING_WINDOW, CONVOLUTION_LENGTH = 128, 3


def write_variant(path, source, architecture, settings, tensors):
    """Copy the settings of `source` to another architecture. A setting that is a list has a value for each layer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture)
    for key, field in source.fields.items():
        if key.startswith(("llama.", "tokenizer.")) and key.removeprefix("llama.") not in settings:
            writer.add_key_value(key.replace("llama.", f"{architecture}."), field.contents(), field.types[0])
    for key, value in settings.items():
        add = writer.add_array if isinstance(value, list) else writer.add_uint32
        add(f"{architecture}.{key}", value)
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def sliding_tensors(tensors):
    ones = tensors["output_norm"]
    # These norms scale what a layer adds. It stays small, and leaves channel 0 alone, as in the tiny model.
    faint = ones * 0.05
    faint[0] = 0
    norms = {"attn_q_norm": ones, "attn_k_norm": ones, "post_attention_norm": faint, "post_ffw_norm": faint}
    return tensors | {f"blk.{layer}.{name}": values for layer in (0, 1) for name, values in norms.items()}


def hybrid_tensors(tensors):
    tensors = dict(tensors)
    ones = tensors.pop("output_norm")
    query, key, value, output = (tensors.pop(f"blk.0.attn_{name}") for name in ("q", "k", "v", "output"))
    return tensors | {
        "token_embd_norm": ones,
        "blk.0.shortconv.in_proj": np.concatenate([query, key, value]),
        "blk.0.shortconv.conv": np.ascontiguousarray(value[:, :CONVOLUTION_LENGTH]),
        "blk.0.shortconv.out_proj": output,
        "blk.1.attn_q_norm": ones,
        "blk.1.attn_k_norm": ones,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiny", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    source = gguf.GGUFReader(options.tiny)
    tensors = {tensor.name.removesuffix(".weight"): np.array(tensor.data) for tensor in source.tensors}
    sliding = {"attention.sliding_window": SLIDING_WINDOW, "attention.sliding_window_pattern": 2}
    hybrid = {"attention.head_count_kv": [0, 1], "shortconv.l_cache": CONVOLUTION_LENGTH}
    write_variant(options.folder / "sliding/tiny.gguf", source, "gemma3", sliding, sliding_tensors(tensors))
    write_variant(options.folder / "hybrid/tiny.gguf", source, "lfm2", hybrid, hybrid_tensors(tensors))


if __name__ == "__main__":
    main()
