import os
import sys

# Many container images turn the bytecode cache off. Each process that the tests start would then compile every
# library again, which takes several times as long as the rest of its life.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
