"""Two places where moto works the same thing out over and over, which a large transaction feels."""

from typing import Any

from moto.dynamodb.models.dynamo_type import DynamoType, Item
from moto.dynamodb.parsing.ast_nodes import DepthFirstTraverser  # type: ignore[attr-defined]

# At most 4 bytes a character, and a few more for each of an item's members: nowhere near 400 KB.
_SURELY_SMALL = 50_000

_new_item = Item.__init__
_list_node_types = DepthFirstTraverser.nodes_to_be_processed
_node_types: dict[type, Any] = {}


def take_shortcuts() -> None:
    Item.__init__ = _init_item  # type: ignore[method-assign]
    DepthFirstTraverser.nodes_to_be_processed = _remembered_node_types


def _init_item(self: Item, hash_key: DynamoType, range_key: DynamoType | None, attrs: dict[str, Any]) -> None:
    """moto measures the whole item again for each attribute that it adds."""
    if len(str(attrs)) > _SURELY_SMALL:
        _new_item(self, hash_key, range_key, attrs)
    else:
        _new_item(self, hash_key, range_key, {})
        self.attrs.update({name: DynamoType(value) for name, value in attrs.items()})


def _remembered_node_types(traverser: Any) -> Any:
    """moto lists them anew at each node of each of ten passes over an update."""
    if type(traverser) not in _node_types:
        _node_types[type(traverser)] = _list_node_types(traverser)
    return _node_types[type(traverser)]
