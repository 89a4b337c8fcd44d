"""The error that every reader of binaries raises."""

from __future__ import annotations

from gpuenv._base.errors import InputError


class BinaryError(InputError):
    """A library or an archive is truncated, corrupt or of another format."""

    code = "bad-binary"
