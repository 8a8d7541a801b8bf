from farebox.cli.reports.events import show_events

__all__ = ["show_events"]
