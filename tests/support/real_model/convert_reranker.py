"""Writes a BERT cross-encoder in llama.cpp's format."""

import json

import gguf
from safetensors.numpy import load_file

FILES = ("config.json", "vocab.txt", "model.safetensors")
SCORING_LAYERS = {"pooler.dense": "cls", "classifier": "cls.output"}


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)


def add_vocabulary(writer, folder):
    pieces = (folder / "vocab.txt").read_text(encoding="utf-8").removesuffix("\n").split("\n")
    markers = {piece for piece in pieces if piece[0] + piece[-1] == "[]"}
    # BERT marks a piece that goes on with a word; llama.cpp, one that starts a word.
    tokens = [piece if piece in markers else piece[2:] if piece.startswith("##") else f"▁{piece}" for piece in pieces]
    writer.add_tokenizer_model("bert")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if piece in markers else gguf.TokenType.NORMAL for piece in pieces])


def add_weights(writer, folder, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, weights in load_file(folder / "model.safetensors").items():
        layer, _, kind = name.removeprefix("bert.").rpartition(".")
        if kind in ("weight", "bias"):
            writer.add_tensor(f"{SCORING_LAYERS.get(layer) or names[layer]}.{kind}", weights)


def convert(folder, target):
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "bert")
    add_shape(writer, config)
    add_vocabulary(writer, folder)
    add_weights(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
