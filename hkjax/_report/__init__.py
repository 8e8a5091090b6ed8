"""What hkjax can say about a trained model, in one call."""

from hkjax._report.assemble import report
from hkjax._report.result import Report

__all__ = ["Report", "report"]
