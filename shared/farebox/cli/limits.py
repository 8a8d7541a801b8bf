from farebox.cli.options import AnyAccount

__all__ = ["AnyAccount"]
