"""One self-contained page about a job's results."""

from segdask.report.page import write_report

__all__ = ["write_report"]
