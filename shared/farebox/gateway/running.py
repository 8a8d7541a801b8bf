"""The generations that this process is running, so that they can be cut short."""

from collections.abc import Callable

Cut = Callable[[str], None]


class Running:
    def __init__(self) -> None:
        self._cuts: dict[str, Cut] = {}
        self._is_shutting_down = False

    def add(self, request_id: str, cut: Cut) -> None:
        self._cuts[request_id] = cut
        if self._is_shutting_down:
            cut("shutdown")

    def remove(self, request_id: str) -> None:
        del self._cuts[request_id]

    def cut_all(self) -> None:
        """Each generation, and any that is admitted later, stops its provider, is charged, and tells its caller."""
        self._is_shutting_down = True
        for cut in list(self._cuts.values()):
            cut("shutdown")
