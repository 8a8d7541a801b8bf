"""What run.sh starts. Lambda Web Adapter passes it each request over loopback."""

import os

from farebox.catalog import load_catalog
from farebox.gateway.http.server import serve
from functions.settings import require_settings

require_settings("FAREBOX_CATALOG", "AWS_LWA_PORT")
serve(load_catalog(os.environ["FAREBOX_CATALOG"]), "127.0.0.1", int(os.environ["AWS_LWA_PORT"]))
