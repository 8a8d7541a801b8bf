"""What every request works with."""

import copy
from dataclasses import dataclass, field

from farebox.catalog import Catalog
from farebox.gateway.host import Host
from farebox.gateway.http.memory import MemoryBudget
from farebox.gateway.planning.health import Health
from farebox.gateway.running import Running
from farebox.ledger.callers import Callers
from farebox.ledger.crowds import Crowds
from farebox.ledger.store import Store
from farebox.ledger.throttle import Throttle
from farebox.providers.client import Upstream
from farebox.providers.secrets import ProviderKeys


@dataclass(eq=False)
class Services:
    catalog: Catalog
    store: Store
    upstream: Upstream
    host: Host = field(default_factory=Host)

    def __post_init__(self) -> None:
        self.memory = MemoryBudget(self.host.memory_bytes)
        self.running = Running()
        self.health = Health()
        self.callers = Callers(self.store)
        self.throttle = Throttle(self.store)
        self.crowds = Crowds(self.store)
        self.provider_keys = ProviderKeys(self.catalog, self.host.aws_environment)

    def with_catalog(self, catalog: Catalog) -> "Services":
        """For new requests, while those that are running keep these. All but the catalog is shared."""
        services = copy.copy(self)
        services.catalog, services.provider_keys = catalog, self.provider_keys.for_catalog(catalog)
        return services

    def header(self, name: str, value: str) -> tuple[bytes, bytes]:
        return f"x-{self.catalog.brand.lower()}-{name}".encode(), value.encode()
