"""A self-contained HTML report of a fitted model: a summary, figures and priors."""

from bayesnb.report.page import write_report

__all__ = ["write_report"]
