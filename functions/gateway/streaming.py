"""What run.sh starts. Lambda Web Adapter passes it each request over loopback."""

import os

from farebox.gateway.catalogs.own import OwnCatalog
from farebox.gateway.host import Host
from farebox.gateway.http.server import Server
from farebox.listening import listen
from functions.settings import require_settings

require_settings("FAREBOX_CATALOG", "AWS_LWA_PORT")
_server = Server(OwnCatalog(os.environ["FAREBOX_CATALOG"]), Host.from_environment())
_server.run(listen(int(os.environ["AWS_LWA_PORT"])))
