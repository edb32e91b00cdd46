"""Turns SmolLM2's published weights into the GGUF file that llama.cpp reads."""

import json

import gguf
import numpy as np

SOURCE_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
# Eight bits a weight halve the memory that each token reads, which is what one core waits for.
MATRIX_TYPE = gguf.GGMLQuantizationType.Q8_0


def convert(source, target):
    config = json.loads((source / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    add_shape(writer, config)
    add_tokenizer(writer, source, config)
    add_weights(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, source, config):
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    settings = json.loads((source / "tokenizer_config.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    # The chat template writes the opening token itself.
    writer.add_add_bos_token(False)
    writer.add_chat_template(settings["chat_template"])


def add_weights(writer, source, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, weights in read_safetensors(source / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = interleave_halves(weights, head_size)
        kind = MATRIX_TYPE if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(gguf_name, gguf.quantize(weights, kind), raw_dtype=kind)


def interleave_halves(weights, head_size):
    """As published, a head's row i rotates with row i + half. llama.cpp rotates neighbours."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    head_starts = np.arange(0, len(weights), head_size)
    return weights[np.add.outer(head_starts, within_head).ravel()]


def read_safetensors(path):
    """NumPy has no bfloat16, so the `safetensors` package cannot load these without PyTorch."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_start = file.tell()
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise ValueError(f"{name} is {entry['dtype']}, and only BF16 can be read")
            start, end = entry["data_offsets"]
            file.seek(data_start + start)
            # A bfloat16 is the upper half of a float32.
            bits = np.frombuffer(file.read(end - start), "<u2").astype(np.uint32) << 16
            yield name, bits.view(np.float32).reshape(entry["shape"])
