"""A Lambda function URL with AWS_IAM, on loopback: it checks SigV4, and hands the handler an event."""

import asyncio
import base64
import json
import os
import re
from urllib.parse import unquote, urlsplit

from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from farebox.local.loopback import LoopbackServer
from tests.support.http import call

CALLER = "arn:aws:iam::123456789012:role/backend"


def url_event(method, target, body=None, headers=None, *, caller=CALLER):
    """`body` is bytes, or anything else as JSON. With `caller=None`, the event of a URL that has no authentication."""
    path, _, query = target.partition("?")
    context = {"http": {"method": method, "path": unquote(path), "protocol": "HTTP/1.1", "sourceIp": "127.0.0.1"}}
    if caller:
        context["authorizer"] = {"iam": {"userArn": caller, "accountId": "123456789012"}}
    event = {"version": "2.0", "rawPath": path, "rawQueryString": query, "requestContext": context}
    event["headers"] = {"content-type": "application/json"} | (headers or {})
    if isinstance(body, bytes):
        return event | {"body": base64.b64encode(body).decode(), "isBase64Encoded": True}
    return event if body is None else event | {"body": json.dumps(body), "isBase64Encoded": False}


def _signer():
    credentials = Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
    return SigV4Auth(credentials, "lambda", os.environ["AWS_REGION"])


class FunctionUrl:
    def __init__(self, handler):
        self._handler = handler
        self._server = LoopbackServer(self._answer)
        self.url, self.close = self._server.url, self._server.close

    def call(self, method, target, body=None, headers=None):
        """A signed request."""
        content = None if body is None else json.dumps(body).encode()
        request = AWSRequest(method, self.url + target, headers, content)
        _signer().add_auth(request)
        return call(request.url, content, method=method, headers=dict(request.headers))

    async def _answer(self, request):
        body = await request.read()
        if not self._is_signed(request, body):
            return web.json_response({"Message": "Forbidden"}, status=403)
        headers = {name.lower(): value for name, value in request.headers.items()}
        event = url_event(request.method, request.raw_path, body or None) | {"headers": headers}
        reply = await asyncio.to_thread(self._handler, event, None)
        return web.Response(status=reply["statusCode"], headers=reply["headers"], body=reply["body"].encode())

    def _is_signed(self, request, body):
        found = re.search(r"SignedHeaders=(.+), Signature=(.+)", request.headers.get("Authorization", ""))
        if not found or request.host != urlsplit(self.url).netloc:
            return False
        headers = {name: request.headers[name] for name in found[1].split(";")}
        signed = AWSRequest(request.method, self.url + request.raw_path, headers, body)
        signed.context["timestamp"] = request.headers["X-Amz-Date"]
        signer = _signer()
        return found[2] == signer.signature(signer.string_to_sign(signed, signer.canonical_request(signed)), signed)
