"""Writes a Whisper model in whisper.cpp's format: its shape, mel filters, vocabulary and then its tensors."""

import json
import struct

import numpy
from safetensors.numpy import load_file

FILES = ("config.json", "preprocessor_config.json", "vocab.json", "model.safetensors")
MAGIC = b"lmgg"
HALF_FLOATS = 1
SHAPE = (
    *("vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"),
    *("max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins"),
)
# From the names in Transformers to OpenAI's own, applied in turn.
RENAMINGS = {
    "model.": "",
    "layers": "blocks",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "final_layer_norm": "mlp_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "layer_norm": "ln",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def integers(*values):
    return struct.pack(f"<{len(values)}i", *values)


def vocabulary(numbers):
    """The file spells each byte as a visible character: itself if it is one, or else the next from U+0100."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    hidden = [byte for byte in range(256) if byte not in visible]
    to_bytes = {0x100 + place: byte for place, byte in enumerate(hidden)}
    tokens = [spelling.translate(to_bytes).encode("latin-1") for spelling in sorted(numbers, key=numbers.get)]
    return integers(len(tokens)) + b"".join(integers(len(token)) + token for token in tokens)


def tensor(name, weights):
    for theirs, ours in RENAMINGS.items():
        name = name.replace(theirs, ours)
    is_half = weights.ndim > 1 and "positional" not in name
    shape = (len(weights), 1) if "conv" in name and weights.ndim == 1 else weights.shape
    head = integers(len(shape), len(name), is_half, *reversed(shape)) + name.encode()
    return head + weights.astype("<f2" if is_half else "<f4").tobytes()


def convert(folder, target):
    config, preprocessor, numbers = (json.loads((folder / file).read_bytes()) for file in FILES[:3])
    filters = numpy.array(preprocessor["mel_filters"], "<f4")
    with open(target, "wb") as file:
        file.write(MAGIC + integers(*(config[name] for name in SHAPE), HALF_FLOATS))
        file.write(integers(*filters.shape) + filters.tobytes() + vocabulary(numbers))
        file.writelines(tensor(*named) for named in load_file(folder / "model.safetensors").items())
