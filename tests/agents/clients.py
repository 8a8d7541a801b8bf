"""How each client is set up, started, and made to call a tool."""

from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).parent / "programs"
_SUM, _FARE = "expr 1000 + 337", ("fare", {"stop": "Elm Street"})


@dataclass(frozen=True)
class Client:
    heading: str  # over its settings in docs/clients.md
    command: tuple
    tool_call: tuple = _FARE
    tool_result: str = "The fare to Elm Street is $2."


def vercel(task, maker, model):
    # Node looks for packages above a script's own folder, but above the working one for `--eval`.
    script = (SCRIPTS / "vercel.mjs").read_text()
    return Client("Vercel AI SDK", ("node", "--input-type=module", "--eval", script, task, maker, model))


def langchain(model):
    return Client("LangChain", ("python", SCRIPTS / "inside_langchain.py", model))


def pydantic_ai(model):
    return Client("Pydantic AI", ("python", SCRIPTS / "inside_pydantic_ai.py", model))


CLIENTS = {
    "claude_code": Client(
        "Claude Code", ("claude", "--print", "Add them", "--allowedTools", "Bash"), ("Bash", {"command": _SUM}), "1337"
    ),
    "codex": Client(
        "Codex",
        ("codex", "exec", "--skip-git-repo-check", "--strict-config", "Add them"),
        ("exec", f'text(await tools.exec_command({{cmd: "{_SUM}"}}))'),
        "1337",
    ),
    "vercel": vercel("loop", "openai", "gpt-6.3-astra"),
    "vercel_streamed": vercel("stream", "openai", "gpt-6.3-astra"),
    "vercel_anthropic": vercel("loop", "anthropic", "claude-opus-5-6"),
    "langchain": langchain("openai:gpt-6.3-astra"),
    "langchain_anthropic": langchain("anthropic:claude-opus-5-6"),
    "pydantic_ai": pydantic_ai("openai:gpt-6-luna"),
    "pydantic_ai_anthropic": pydantic_ai("anthropic:claude-sonnet-5-6"),
    "agents_sdk": Client("OpenAI Agents SDK", ("python", SCRIPTS / "inside_agents_sdk.py")),
}
