"""Inspecting any package: a wheel on an index, a wheel or a conda package on disk, or installed files."""

from gpuenv._catalog.inspection.inspector import Inspector, RemoteInspection

__all__ = ["Inspector", "RemoteInspection"]
