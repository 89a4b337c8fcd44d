"""Keeping the database current without a new gpuenv."""

from gpuenv._catalog.update.measure import UpdateResult, discard_damaged, measure_new
from gpuenv._catalog.update.shared import export_copy, import_copy

__all__ = ["UpdateResult", "discard_damaged", "export_copy", "import_copy", "measure_new"]
