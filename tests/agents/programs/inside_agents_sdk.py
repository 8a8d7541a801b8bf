"""An agent of the OpenAI Agents SDK, on its default model."""

from agents import Agent, Runner, function_tool


@function_tool
def fare(stop: str) -> str:
    """The fare to a stop."""
    return f"The fare to {stop} is $2."


print(Runner.run_sync(Agent(name="Conductor", tools=[fare]), "What are the fares?").final_output)
