"""Recognise the errors in a log, and name their causes. Only `read_log` does I/O."""

from gpuenv._doctor.logs.diagnosis import Diagnosis, diagnose
from gpuenv._doctor.logs.reading import read_log

__all__ = ["Diagnosis", "diagnose", "read_log"]
