"""The command line's own description of itself, to check examples against."""

from functools import cache

import typer

from farebox.cli import build_app, command_first


@cache
def root_command(wanted=None):
    """Built once, since that takes longer than most commands do."""
    return typer.main.get_command(build_app(wanted))


def leaf_commands(command=None, path=()):
    """Each command's words, such as ("key", "create"), with the command."""
    command = command or root_command()
    if not hasattr(command, "commands"):
        return {path: command}
    return {
        words: leaf
        for name, member in command.commands.items()
        for words, leaf in leaf_commands(member, (*path, name)).items()
    }


def check_parses(arguments):
    """Fail on an unknown command or option, or a wrong number of arguments. Nothing is run, and no file opened."""
    command, arguments = root_command(), command_first(list(arguments))
    while hasattr(command, "commands") and arguments and not arguments[0].startswith("-"):
        assert arguments[0] in command.commands, f"there is no command {arguments[0]}"
        command = command.commands[arguments.pop(0)]
    context = typer.Context(command)
    given, extra, _ = command.make_parser(context).parse_args(arguments)
    assert not extra, f"extra arguments: {extra}"
    missing = [one.name for one in command.params if one.required and not isinstance(given.get(one.name), str | tuple)]
    assert "help" in given or not missing, f"missing: {missing}"
