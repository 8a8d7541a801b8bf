from collections import Counter, defaultdict
from typing import Any


class Usage:
    """Calls by operation; units and the largest item by group.

    A group is a table (`StateTable`), one of its indexes (`StateTable/index/to_sweep`), or those of its items whose
    partition key starts with a prefix in `apart` (`StateTable/usage#`).
    """

    def __init__(self, apart: tuple[str, ...] = ()) -> None:
        self._apart = apart
        self.reset()

    def reset(self) -> None:
        self.calls: Counter[str] = Counter()
        self.write_units: Counter[str] = Counter()
        self.read_units: dict[str, float] = defaultdict(float)
        self.largest_item_bytes: Counter[str] = Counter()

    def group(self, table: str, partition: str) -> str:
        for prefix in self._apart:
            if partition.startswith(prefix):
                return f"{table}/{prefix}"
        return table

    def wrote(self, group: str, size_bytes: int, times: int = 1) -> None:
        self.write_units[group] += times * (-(-size_bytes // 1024) or 1)
        if size_bytes > self.largest_item_bytes[group]:
            self.largest_item_bytes[group] = size_bytes

    def read(self, group: str, size_bytes: int, consistent: bool) -> None:
        self.read_units[group] += (-(-size_bytes // 4096) or 1) * (1 if consistent else 0.5)

    def summary(self) -> dict[str, Any]:
        return {
            name: dict(getattr(self, name)) for name in ("calls", "write_units", "read_units", "largest_item_bytes")
        }
