"""From a plan to an audited lock, through conda's solver and uv. Start reading at `attempts.resolve`."""

from gpuenv._resolve.attempts import Resolved, resolve, resolve_for_source
from gpuenv._resolve.preferences import PreferredPins
from gpuenv._resolve.resolvers import Resolvers

__all__ = ["PreferredPins", "Resolved", "Resolvers", "resolve", "resolve_for_source"]
