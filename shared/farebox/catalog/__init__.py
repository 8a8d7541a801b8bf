"""Models, prices and routes; the size of a hold and of a charge."""

from farebox.catalog.load import build_catalog, load_catalog, read_toml
from farebox.catalog.schema import Catalog, Model

__all__ = ["Catalog", "Model", "build_catalog", "load_catalog", "read_toml"]
