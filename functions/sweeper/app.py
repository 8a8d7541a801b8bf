from farebox.workers.handlers import sweep as handler
from functions.settings import require_settings

__all__ = ["handler"]

require_settings()
