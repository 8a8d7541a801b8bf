"""A real model server: conda-forge's llama.cpp, with a small model from Hugging Face. The first use installs both."""

from pathlib import Path

from tests.support.installs import conda_programs, installed, python_programs
from tests.support.processes import Server, free_port, run

_LLAMA_CPP_BUILD = "9222=cpu*"
_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_HERE = Path(__file__).parent


class RealModel(Server):
    """Serves a model named `model` in all four protocols to callers with `key`. `options` go to llama-server."""

    model = "smollm2"
    key = "sk-real-model-key"

    def __init__(self, *options):
        program, weights = conda_programs("llama.cpp", _LLAMA_CPP_BUILD) / "llama-server", _weights()
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        place = ["--host", "127.0.0.1", "--port", port, "--api-key", self.key, "--offline", "--no-ui"]
        model = ["--model", weights, "--alias", self.model, "--embeddings", "--pooling", "mean"]
        size = ["--threads", 1, "--parallel", 2, "--ctx-size", 4096]
        super().__init__([program, *place, *model, *size, *options], {"LLAMA_CACHE": weights.parent})
        self.await_ready(self.is_healthy)


def _weights():
    converter = _HERE / "convert.py"

    def install(folder):
        python = python_programs("gguf", _HERE / "requirements.txt") / "python"
        run(python, converter, _MODEL, folder / "model.gguf", env={"HF_HUB_DISABLE_TELEMETRY": 1})

    return installed("model", _MODEL + converter.read_text(), install) / "model.gguf"
