"""moto checks no signature, so ours are held to botocore's own."""

from datetime import datetime
from unittest import mock

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from farebox.dynamo.signing import Signer


@pytest.mark.parametrize("token", [None, "session=token"])
@pytest.mark.parametrize("endpoint", ["https://dynamodb.eu-west-1.amazonaws.com", "http://127.0.0.1:8000/"])
def test_each_call_is_signed_as_botocore_would_sign_it(token, endpoint):
    credentials = Credentials("dummy-id", "dummy-secret", token)
    signer = Signer(credentials, "eu-west-1", endpoint)
    for operation, body in [("PutItem", b'{"a":1}'), ("PutItem", '{"b":"é"}'.encode()), ("UpdateItem", b"{}")]:
        ours = signer.headers(operation, body)
        request = AWSRequest("POST", endpoint, {name: ours[name] for name in ("Content-Type", "X-Amz-Target")}, body)
        signed_at = datetime.strptime(ours["X-Amz-Date"], "%Y%m%dT%H%M%SZ")
        with mock.patch("botocore.auth.get_current_datetime", return_value=signed_at):
            SigV4Auth(credentials, "dynamodb", "eu-west-1").add_auth(request)
        assert ours == dict(request.headers.items())
        assert ours["X-Amz-Target"].endswith(operation)


def test_rotated_credentials_are_used_from_the_next_second():
    credentials = Credentials("first-id", "dummy-secret")
    signer = Signer(credentials, "eu-west-1", "http://127.0.0.1:8000")
    with mock.patch("time.time", side_effect=lambda: now):
        now = 1_800_000_000
        signer.headers("PutItem", b"{}")
        credentials.access_key, now = "second-id", now + 1
        assert "Credential=second-id/" in signer.headers("PutItem", b"{}")["Authorization"]
