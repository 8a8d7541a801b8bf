"""Mending the Ledger from a backup. DynamoDB restores only into a new table, so that table's items are copied back.

An event never changes, so the copy mends what was altered or removed, and keeps what was written since.
"""

import os
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from farebox.errors import Invalid, NotFound, Unavailable
from farebox.ledger.views import Json
from farebox.operations.aws import aws_client, aws_session, trying_to
from farebox.operations.repair import Progress

_POLL_SECONDS = 10


def restore(source: str | None, moment_ms: int | None, progress: Progress) -> Json:
    """Copy `source`, by default the Ledger itself, into the Ledger: as it was at that moment, or else as it is now."""
    ledger = os.environ["FAREBOX_LEDGER_TABLE"]
    source = ledger if source is None else source
    if source == ledger and moment_ms is None:
        raise Invalid("say what to restore: --at a time before the damage, or --from another table")
    tables = aws_client("dynamodb", attempts=8)
    with trying_to(f"restore {source}"):
        if _described(tables, source)["KeySchema"] != _described(tables, ledger)["KeySchema"]:
            raise Invalid(f"{source} is not a Ledger table: its keys differ")
        if moment_ms is None:
            return {"copied": _copy(tables, source, ledger, progress)}
        moment = datetime.fromtimestamp(moment_ms // 1000, UTC)
        # The same command gives the same name, and so goes on with a restore that was interrupted.
        restored = f"{source}-at-{moment:%Y%m%dT%H%M%S}"
        with suppress(tables.exceptions.TableAlreadyExistsException, tables.exceptions.TableInUseException):
            tables.restore_table_to_point_in_time(
                SourceTableName=source, TargetTableName=restored, RestoreDateTime=moment
            )
        copied = _copy(tables, restored, ledger, progress)
        tables.delete_table(TableName=restored)
    return {"copied": copied}


def _described(tables: Any, name: str) -> Json:
    try:
        return dict(tables.describe_table(TableName=name)["Table"])
    except tables.exceptions.ResourceNotFoundException:
        raise NotFound(f"there is no table {name!r} here: check the name, the region and the profile") from None


def _copy(tables: Any, source: str, ledger: str, progress: Progress) -> int:
    # A restore can take hours, which is longer than boto3's waiter will wait.
    while (table := _described(tables, source))["TableStatus"] == "CREATING":
        progress(f"waiting for {source}", 0, 1)
        time.sleep(_POLL_SECONDS)
    if table["TableStatus"] not in ("ACTIVE", "UPDATING"):
        raise Unavailable(f"{source} is {table['TableStatus']}")

    copied = 0
    target = aws_session().resource("dynamodb").Table(ledger)
    with target.batch_writer() as writer:
        for page in target.meta.client.get_paginator("scan").paginate(TableName=source, ConsistentRead=True):
            for item in page["Items"]:
                writer.put_item(item)
            copied += len(page["Items"])
            progress("copying", copied, max(copied, table["ItemCount"]))
    return copied
