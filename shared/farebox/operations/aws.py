"""AWS as the commands reach it, with the operator's own credentials."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from farebox.errors import Unavailable


class Stack(NamedTuple):
    outputs: dict[str, str]
    parameters: dict[str, str]


def aws_session() -> Any:
    """One for as long as the settings stay the same, since each takes a tenth of a second to load."""
    return _session(frozenset((name, value) for name, value in os.environ.items() if name.startswith("AWS_")))


@lru_cache(maxsize=1)
def _session(settings: frozenset[tuple[str, str]]) -> Any:
    import boto3

    return boto3.Session(region_name=dict(settings).get("AWS_REGION"))


def aws_client(service: str, *, read_seconds: int = 15, attempts: int = 2) -> Any:
    from botocore.config import Config

    config = Config(connect_timeout=5, read_timeout=read_seconds, retries={"total_max_attempts": attempts})
    return aws_session().client(service, config=config)


@contextmanager
def trying_to(task: str) -> Iterator[None]:
    """Say what AWS's error stopped."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        refusal = error.response["Error"]
        raise Unavailable(f"cannot {task}: {refusal.get('Message') or refusal.get('Code')}") from None
    except BotoCoreError as error:
        raise Unavailable(f"cannot {task}: {error}") from None


def read_stack(name: str) -> Stack:
    with trying_to(f"read stack {name!r}"):
        stack = aws_client("cloudformation").describe_stacks(StackName=name)["Stacks"][0]
    return Stack(
        {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]},
        {each["ParameterKey"]: each.get("ParameterValue", "") for each in stack.get("Parameters", ())},
    )
