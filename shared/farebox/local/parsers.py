"""moto parses each expression of a write twice, which is a quarter of its cost. These remember the result."""

import json
from functools import lru_cache
from typing import Any

from moto.dynamodb import comparisons
from moto.dynamodb.comparisons import ConditionExpressionParser
from moto.dynamodb.parsing.expressions import UpdateExpressionParser  # type: ignore[attr-defined]


def remember_expressions() -> None:
    """Safe because moto changes neither a parsed condition nor, without copying it, a parsed update."""
    UpdateExpressionParser.make = lru_cache(1024)(UpdateExpressionParser.make)
    comparisons.ConditionExpressionParser = _RememberingParser  # type: ignore[misc]


class _RememberingParser(ConditionExpressionParser):
    def parse(self) -> Any:
        given = [self.condition_expression, self.expression_attribute_names, self.expression_attribute_values]
        parser, condition = _parse_condition(json.dumps(given))
        self.expr_attr_names_found += parser.expr_attr_names_found
        self.expr_attr_values_found += parser.expr_attr_values_found
        return condition


@lru_cache(128)  # A transaction has up to 100 conditions.
def _parse_condition(arguments: str) -> tuple[ConditionExpressionParser, Any]:
    parser = ConditionExpressionParser(*json.loads(arguments))
    return parser, parser.parse()
