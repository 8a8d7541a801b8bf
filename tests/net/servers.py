"""A forward proxy, and TLS in front of a plain server, both on loopback."""

import datetime
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificate(path):
    """A self-signed certificate for `localhost`, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=localhost"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(pem) + secret)
    return path


@contextmanager
def tls_front(url, certificate):
    """The port at which the server at `url` answers under TLS."""
    with _serving(lambda near: _carry(near, urlsplit(url).port), certificate) as port:
        yield port


@contextmanager
def proxy(certificate=None, refuses=False):
    """Its port, and the head of each connection's first request. It reaches only loopback."""
    heads = []

    def forward(near):
        first = near.recv(1 << 16)
        heads.append(first.partition(b"\r\n\r\n")[0].decode())
        method, target, _ = heads[-1].split(" ", 2)
        if refuses:
            near.sendall(b"HTTP/1.1 407 No\r\ncontent-length: 0\r\n\r\n")
        elif method == "CONNECT":
            near.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            _carry(near, int(target.rpartition(":")[2]))
        else:
            origin = f"http://{urlsplit(target).netloc}".encode()
            _carry(near, urlsplit(target).port, first, lambda sent: sent.replace(b"POST " + origin, b"POST "))

    with _serving(forward, certificate) as port:
        yield port, heads


def _carry(near, port, first=b"", rewrite=bytes):
    with socket.create_connection(("127.0.0.1", port)) as far:
        far.sendall(rewrite(first))
        while True:
            source = select.select([near, far], [], [])[0][0]
            if not (content := source.recv(1 << 20)):
                return
            far.sendall(rewrite(content)) if source is near else near.sendall(content)


@contextmanager
def _serving(handle, certificate):
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)

    def serve(line, address, server):
        with suppress(OSError), context.wrap_socket(line, server_side=True) if certificate else line as near:
            handle(near)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), serve) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
