"""The catalog of `farebox dev`: the user's, with the demo models."""

from functools import partial
from pathlib import Path

from farebox.catalog import Catalog
from farebox.catalog.load import parse_catalog, parse_toml
from farebox.errors import Invalid
from farebox.gateway.catalogs.own import OwnCatalog
from farebox.local import demo
from farebox.local.state import StateFolder


class DevCatalog(OwnCatalog):
    def __init__(self, path: Path, demo_url: str) -> None:
        self._demo_url = demo_url
        self._add_demo_models = partial(demo.with_demo_models, url=demo_url)
        self._demo_models: set[str] = set()
        self._folder: StateFolder | None = None
        super().__init__(path, is_watched=True)
        self._demo_models = self._served_by_demo(self.catalog) & {demo.CHAT_MODEL, demo.EMBEDDING_MODEL}

    def parse(self, text: str, name: Path | str, version: str | None = None) -> Catalog:
        catalog = parse_catalog(text, name, version, self._add_demo_models)
        # The sample events' key, which anyone can read, was allowed these models because they cost nothing.
        if replaced := self._demo_models - self._served_by_demo(catalog):
            raise Invalid(f"{name} replaces {min(replaced)}; start `farebox dev` again with it as the --catalog")
        return catalog

    def reload(self) -> None:
        super().reload()
        if self._folder:
            self.keep_in(self._folder)

    def keep_in(self, folder: StateFolder) -> Path:
        """As served, for other processes."""
        self._folder = folder
        return folder.write_catalog(self._add_demo_models(parse_toml(self.text, self.path)))

    def _served_by_demo(self, catalog: Catalog) -> set[str]:
        return {name for name, model in catalog.models.items() if model.provider.base_url == f"{self._demo_url}/v1"}
