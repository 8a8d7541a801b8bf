"""`convert.py KIND REPOSITORY FILE` downloads a model, and has `convert_KIND.py` write it for its server.

The servers' own converters need PyTorch, which is many times the size of the models.
"""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

from huggingface_hub import hf_hub_download

if __name__ == "__main__":
    kind, repository, target = sys.argv[1:]
    converter = import_module(f"convert_{kind}")
    with tempfile.TemporaryDirectory() as downloads:
        for file in converter.FILES:
            hf_hub_download(repository, file, local_dir=downloads)
        converter.convert(Path(downloads), target)
