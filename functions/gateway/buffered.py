"""The gateway as a plain Lambda handler, which returns a stream only when it has ended."""

import asyncio
import os

from mangum import Mangum

from farebox.gateway.app import App
from farebox.gateway.catalogs.own import OwnCatalog
from farebox.gateway.host import Host
from functions.settings import require_settings

require_settings("FAREBOX_CATALOG")
# `farebox dev` gives `sam local invoke` its demo catalog as text, since the container cannot see its files.
_text = os.environ.get("FAREBOX_CATALOG_TEXT")
_catalog = OwnCatalog("FAREBOX_CATALOG_TEXT", text=_text) if _text else OwnCatalog(os.environ["FAREBOX_CATALOG"])
_app = App(_catalog, Host.from_environment())

# Mangum runs every invocation on this loop, which the connection pools belong to.
_loop = asyncio.new_event_loop()
asyncio.set_event_loop(_loop)
_loop.run_until_complete(_app.connect())

handler = Mangum(_app, lifespan="off")
