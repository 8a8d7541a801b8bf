from farebox.admin.handler import handler
from functions.settings import require_settings

__all__ = ["handler"]

require_settings()
