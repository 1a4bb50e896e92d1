"""Convert SmolLM2 from Hugging Face's files to llama.cpp's format, with 8-bit matrices.

Usage: python to_gguf.py FOLDER OUTPUT
"""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np


def read_tensors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    with path.open("rb") as file:
        (size,) = struct.unpack("<Q", file.read(8))
        index = json.loads(file.read(size))
        index.pop("__metadata__", None)
        for name, entry in index.items():
            if entry["dtype"] != "BF16":
                sys.exit(f"{name} is {entry['dtype']}, and only BF16 is read.")
            start, end = entry["data_offsets"]
            file.seek(8 + size + start)
            stored = np.frombuffer(file.read(end - start), np.uint8)
            floats = gguf.dequantize(stored, gguf.GGMLQuantizationType.BF16)
            yield name, floats.reshape(entry["shape"])


def pair_rows(matrix: np.ndarray, head_size: int) -> np.ndarray:
    """Hugging Face rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    head, place = np.divmod(np.arange(len(matrix)), head_size)
    return matrix[head * head_size + place // 2 + place % 2 * (head_size // 2)]


def add_vocabulary(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        if added["special"]:
            kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def convert(folder: Path, output: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(output, "llama")
    for key, add in {
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "max_position_embeddings": writer.add_context_length,
        "num_attention_heads": writer.add_head_count,
        "num_hidden_layers": writer.add_block_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        "rope_theta": writer.add_rope_freq_base,
    }.items():
        add(config[key])
    writer.add_rope_dimension_count(head_size)
    add_vocabulary(writer, folder)

    renamed = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    eight_bit = gguf.GGMLQuantizationType.Q8_0
    for source, values in read_tensors(folder / "model.safetensors"):
        name = renamed[source.removesuffix(".weight")] + ".weight"
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            values = pair_rows(values, head_size)
        if values.ndim == 2:
            writer.add_tensor(name, gguf.quantize(values, eight_bit), raw_dtype=eight_bit)
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
