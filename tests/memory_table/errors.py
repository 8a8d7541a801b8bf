from typing import Any


class Refusal(Exception):
    """An HTTP 400 from DynamoDB, with its JSON body in `reply`."""

    def __init__(self, code: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.reply = {"__type": f"com.amazonaws.dynamodb.v20120810#{code}", "message": message, **details}


class Invalid(Refusal):
    def __init__(self, message: str) -> None:
        super().__init__("ValidationException", message)


class Unmet(Refusal):
    def __init__(self, **details: Any) -> None:
        super().__init__("ConditionalCheckFailedException", "The conditional request failed", **details)
        self.details = details
