"""`farebox catalog`."""

import typer

from farebox.cli.catalog import files, publishing

app = typer.Typer(help="Check the catalog of models and prices, add to it, and publish it.", no_args_is_help=True)
for command in (files.check, files.add, publishing.publish, publishing.history, publishing.rollback):
    app.command()(command)
app.command("show")(publishing.show_text)
