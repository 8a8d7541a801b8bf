from farebox.workers.handlers import settle as handler
from functions.settings import require_settings

__all__ = ["handler"]

require_settings("FAREBOX_EVENT_BUS")
