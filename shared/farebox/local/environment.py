"""Keeping a process away from the user's real AWS account."""

import os
from collections.abc import Mapping

REGION = "us-east-1"

DUMMY_ACCOUNT = {
    "AWS_ACCESS_KEY_ID": "local",
    "AWS_SECRET_ACCESS_KEY": "local",
    "AWS_DEFAULT_REGION": REGION,
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}


def leave_real_aws() -> None:
    """Replace this process's AWS credentials, profile, endpoints and configuration files with dummies."""
    for name in list(os.environ):
        # A Bedrock bearer token is a provider key, which a catalog may name.
        if name.startswith("AWS_") and not name.startswith("AWS_BEARER_TOKEN_"):
            del os.environ[name]
    os.environ.update(DUMMY_ACCOUNT, AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if unproxied != "*" and "127.0.0.1" not in unproxied.split(","):
        os.environ["no_proxy"] = f"{unproxied},127.0.0.1".lstrip(",")


def use_local_cloud(env: Mapping[str, str]) -> None:
    """Point this process at a local cloud, given its `env`, and at nothing else."""
    leave_real_aws()
    os.environ.update(env)
