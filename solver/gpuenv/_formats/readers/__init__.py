"""Reading other tools' files that describe an environment, into one form for all of them."""

from gpuenv._formats.readers.document import Document, is_conda_lock, open_document, parse_document
from gpuenv._formats.readers.model import Entry, Manifest, MarkerEnvironment

__all__ = ["Document", "Entry", "Manifest", "MarkerEnvironment", "is_conda_lock", "open_document", "parse_document"]
