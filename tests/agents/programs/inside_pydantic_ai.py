"""Usage: inside_pydantic_ai.py PROVIDER:MODEL [--cost]"""

import sys

from pydantic_ai import Agent, ModelResponse


def fare(stop: str) -> str:
    """The fare to a stop."""
    return f"The fare to {stop} is $2."


result = Agent(sys.argv[1], tools=[fare]).run_sync("What are the fares?")
if "--cost" in sys.argv:
    print(sum(message.cost().total_price for message in result.all_messages() if isinstance(message, ModelResponse)))
else:
    print(result.output)
