"""All four built functions on one local cloud, wired as the template wires them."""

import os
from contextlib import ExitStack, closing
from unittest import mock

import boto3

from farebox.local.environment import DUMMY_ACCOUNT
from farebox.local.pump import Pump
from tests.deployment.hosts import Adapted, Emulated, Wire
from tests.deployment.recording import RecordingCloud
from tests.deployment.stack import Stack
from tests.support.accounts import Account
from tests.support.catalog import PROVIDER_KEY, standard_catalog
from tests.support.provider import FakeProvider

FUNCTIONS = ("GatewayFunction", "SettlementFunction", "SweeperFunction", "AdminFunction")
VAULT_MODEL = "vault/small"


class Deployed(ExitStack):
    """While it is open, this process's environment names its cloud. Settlement runs only on `pump.drain()`."""

    def __init__(self, template, built, folder):
        super().__init__()
        self._built = built
        self.cloud = self.enter_context(RecordingCloud())
        self.enter_context(mock.patch.dict(os.environ, self.cloud.env))
        names = {"UploadBucket": self.cloud.env["FAREBOX_UPLOAD_BUCKET"], "EventBus": "farebox-local"}
        self.stack = Stack(template, names=names)
        self.provider = self.enter_context(closing(FakeProvider()))
        self.to_cloud = self.enter_context(closing(Wire(self.cloud.url)))
        self.to_provider = self.enter_context(closing(Wire(self.provider.url)))

        catalog = standard_catalog(f"{self.to_provider.url}/v1")
        vault = catalog.replace("fake", "vault").replace(
            "protocols", 'api_key = "secretsmanager:farebox/local/v"\nprotocols'
        )
        self._catalog = folder / "catalog.toml"
        self._catalog.write_text(catalog + vault)
        self.client("ssm").put_parameter(Name="/farebox/local/fake", Value=PROVIDER_KEY, Type="SecureString")
        self.client("secretsmanager").create_secret(Name="farebox/local/v", SecretString=PROVIDER_KEY)

        self.gateway, self.settlement, self.sweeper, self.admin = map(self.start, FUNCTIONS)
        self.delivered, self.filtered_out = [], []
        self.pump = Pump(self.cloud, self._deliver, self.sweeper.invoke, sweep_seconds=None)

    def start(self, function):
        """Each function signs with its own name. Only the addresses of the cloud and the provider are not AWS's."""
        properties = self.stack[function]
        variables = properties["Environment"]["Variables"] | DUMMY_ACCOUNT
        variables |= {"AWS_ACCESS_KEY_ID": function, "AWS_LAMBDA_FUNCTION_NAME": function}
        variables["AWS_ENDPOINT_URL"] = self.to_cloud.url
        if "FAREBOX_CATALOG" in variables:
            variables["FAREBOX_CATALOG"] = self._catalog
        host = Adapted if variables.get("AWS_LAMBDA_EXEC_WRAPPER") else Emulated
        return self.enter_context(host(self._built / function, properties["Handler"], variables))

    def account(self, *arguments):
        return Account(self.pump, *arguments)

    def client(self, service):
        return self.enter_context(closing(boto3.Session().client(service)))

    def _deliver(self, event, context):
        passed = [record for record in event["Records"] if self.stack.delivers(record)]
        self.delivered += passed
        self.filtered_out += [record for record in event["Records"] if record not in passed]
        return self.settlement.invoke({"Records": passed}) if passed else None
