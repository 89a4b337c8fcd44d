"""The one set of rules: pure functions that judge builds against a host and return findings."""

from gpuenv._core.nvidia.driver import judge_host
from gpuenv._core.nvidia.libraries import judge_runtime
from gpuenv._core.rules.stack import Stack, judge, judge_build, judge_pair

__all__ = ["Stack", "judge", "judge_build", "judge_host", "judge_pair", "judge_runtime"]
