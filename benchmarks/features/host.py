"""`host MODULE PORT` stands in for Lambda's runtime: each line is an event for the module's `handler`."""

import json
import socket
import sys
from importlib import import_module

if __name__ == "__main__":
    handler = import_module(sys.argv[1]).handler
    with socket.create_server(("127.0.0.1", int(sys.argv[2]))) as listener:
        while True:
            with listener.accept()[0] as connection, connection.makefile("rb") as events:
                for line in events:
                    connection.sendall(json.dumps(handler(json.loads(line), None)).encode() + b"\n")
