"""Real servers: llama.cpp, whisper.cpp and Piper, with small models from Hugging Face. The first use installs each."""

import json
from contextlib import suppress
from pathlib import Path

from tests.support.installs import conda_programs, installed, python_programs
from tests.support.processes import Server, free_port, run

_LLAMA_CPP_BUILD = "9222=cpu*"
_WHISPER_CPP_VERSION = "1.8.3"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": 1}
_HERE = Path(__file__).parent


class _LocalServer(Server):
    def __init__(self, program, weights, *options):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [program, "--host", "127.0.0.1", "--port", port, "--model", weights, "--threads", 1, *options]
        super().__init__(command, {"LLAMA_CACHE": weights.parent})
        self.await_ready(self.is_healthy)


class _LlamaCpp(_LocalServer):
    """Serves a model named `model` to callers with `key`."""

    model: str
    key = "sk-real-model-key"

    def __init__(self, weights, *options):
        program = conda_programs("llama.cpp", _LLAMA_CPP_BUILD) / "llama-server"
        super().__init__(
            program, weights, "--alias", self.model, "--api-key", self.key, "--offline", "--no-ui", *options
        )


class RealModel(_LlamaCpp):
    """Speaks chat, responses, messages and embeddings. `options` go to llama-server."""

    model = "smollm2"

    def __init__(self, *options):
        weights = _weights("smollm", "HuggingFaceTB/SmolLM2-135M-Instruct")
        super().__init__(weights, "--embeddings", "--pooling", "mean", "--parallel", 2, "--ctx-size", 4096, *options)


class RealReranker(_LlamaCpp):
    model = "minilm"

    def __init__(self):
        super().__init__(_weights("reranker", "cross-encoder/ms-marco-MiniLM-L6-v2"), "--reranking", "--parallel", 1)


class RealTranscriber(_LocalServer):
    """Hears only the first five seconds of a recording, which takes a sixth of the time."""

    def __init__(self):
        program = conda_programs("whisper.cpp", _WHISPER_CPP_VERSION) / "whisper-server"
        quick = ["--audio-ctx", 256, "--best-of", 1, "--no-fallback", "--no-language-probabilities"]
        weights = _weights("whisper", "openai/whisper-tiny")
        super().__init__(program, weights, "--inference-path", "/v1/audio/transcriptions", *quick)


class RealSpeaker(Server):
    """Piper has no server that speaks OpenAI's protocol, so this is local-tts-studio's."""

    def __init__(self, folder):
        voice, port = _voice(), free_port()
        settings = {"voices_dir": str(voice.parent), "api_default_voice": voice.stem}
        (folder / "settings.json").write_text(json.dumps(settings))
        self.url = f"http://127.0.0.1:{port}"
        program = python_programs("piper", _HERE / "speaker.txt") / "local-tts"
        super().__init__([program, "--host", "127.0.0.1", "--port", port], {"LOCAL_TTS_DATA_DIR": folder})
        self.await_ready(self.is_healthy)

    def is_healthy(self):
        with suppress(OSError):
            return self.call("/api/health").status == 200
        return False


def _tools():
    return python_programs("gguf", _HERE / "requirements.txt")


def _voice():
    def install(folder):
        files = (_VOICE, f"{_VOICE}.json")
        run(_tools() / "hf", "download", "rhasspy/piper-voices", *files, "--local-dir", folder, env=_NO_TELEMETRY)

    return installed("voice", _VOICE, install) / _VOICE


def _weights(kind, repository):
    def install(folder):
        run(_tools() / "python", "-B", _HERE / "convert.py", kind, repository, folder / "weights", env=_NO_TELEMETRY)

    return installed(kind, repository + (_HERE / f"convert_{kind}.py").read_text(), install) / "weights"
