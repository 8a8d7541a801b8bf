"""Storing providers' keys. A source is where one is kept: `env:NAME`, `ssm:/path`, `secretsmanager:name`."""

import re

from farebox.errors import Invalid, Unavailable
from farebox.operations.aws import aws_client

LONGEST_KEY = 4_096  # A standard SSM parameter's limit.


def storable_source(provider: str, sources: list[str]) -> str:
    if source := next((source for source in sources if not source.startswith("env:")), None):
        return source
    raise Invalid(
        f"provider {provider} reads its key only from {sources[0]}: set that variable, or remove the provider's "
        "api_key from the catalog and give --stack or --local"
    )


def needs_permission(source: str, stack: str) -> bool:
    """Whether it lies outside what the template lets the gateway read."""
    return not source.startswith(("env:", f"ssm:/farebox/{stack}/", f"secretsmanager:farebox/{stack}/"))


def clean_key(text: str) -> str:
    """No message repeats any of it."""
    key = text.removeprefix("\ufeff").strip()
    if not key:
        raise Invalid("no key was given: type it at the prompt, or send it on standard input")
    if len(text) > LONGEST_KEY:
        raise Invalid(f"a key has at most {LONGEST_KEY:,} characters")
    if not re.fullmatch(r"[!-~]+", key):
        raise Invalid("a key is one word of ASCII: this has spaces, several lines, or is not saved as UTF-8")
    if re.match(r"""["'{]|[A-Z_]+_(KEY|TOKEN)=""", key):
        raise Invalid("give the key alone, with no quotes or name around it")
    return key


def store_key(source: str, key: str) -> None:
    from botocore.exceptions import BotoCoreError, ClientError

    kind, _, name = source.partition(":")
    try:
        client = aws_client(kind)
        if kind == "ssm":
            client.put_parameter(Name=name, Value=key, Type="SecureString", Overwrite=True)
            return
        try:
            client.put_secret_value(SecretId=name, SecretString=key)
        except client.exceptions.ResourceNotFoundException:
            client.create_secret(Name=name, SecretString=key)
    except (BotoCoreError, ClientError) as error:
        raise Unavailable(f"cannot write {source}: {str(error).replace(key, '...')}") from None


def is_stored(source: str) -> bool:
    """Decrypts nothing."""
    kind, _, name = source.partition(":")
    client = aws_client(kind)
    try:
        if kind == "ssm":
            return bool(client.get_parameter(Name=name))
        return "DeletedDate" not in client.describe_secret(SecretId=name)
    except client.exceptions.ClientError as error:
        if error.response["Error"]["Code"] in ("ParameterNotFound", "ResourceNotFoundException"):
            return False
        raise
