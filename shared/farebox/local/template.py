"""The tables' definitions, read from the SAM template."""

from typing import Any

import yaml

from farebox.packaged import packaged_file


class _Loader(yaml.CSafeLoader):
    """Reads `!Ref` and its kin as null: no key, index or stream of a table may depend on one."""


_Loader.add_multi_constructor("!", lambda loader, tag, node: None)


def table_definitions() -> dict[str, dict[str, Any]]:
    """Each table's CloudFormation properties, by logical id."""
    resources = yaml.load(packaged_file("template.yaml").read_bytes(), _Loader)["Resources"]
    return {name: entry["Properties"] for name, entry in resources.items() if entry["Type"] == "AWS::DynamoDB::Table"}
