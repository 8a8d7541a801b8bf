"""Usage: inside_langchain.py PROVIDER:MODEL"""

import sys

from langchain.agents import create_agent


def fare(stop: str) -> str:
    """The fare to a stop."""
    return f"The fare to {stop} is $2."


agent = create_agent(sys.argv[1], tools=[fare])
print(agent.invoke({"messages": [{"role": "user", "content": "What are the fares?"}]})["messages"][-1].text)
