"""Installed as `onnxruntime`. STANDIN_ORT is cpu, gpu, or falls-back: an old release that ignores the ban on that."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import onnx_models

__version__, _KIND = "1.15.0", os.environ.get("STANDIN_ORT", "cpu")


def get_available_providers():
    return ["CPUExecutionProvider"] + ["CUDAExecutionProvider"] * (_KIND != "cpu")


class SessionOptions:
    def add_session_config_entry(self, key, value):
        pass


class InferenceSession:
    def __init__(self, model, options, providers, settings, **more):
        cases = (onnx_models.product(), onnx_models.convolution(), onnx_models.formula())
        self._result = next(expected for known, _, expected in cases if known == model)
        self._provider = providers[0] if _KIND == "gpu" else "CPUExecutionProvider"
        self._profile = Path(options.profile_file_prefix)

    def disable_fallback(self):
        pass

    def run(self, outputs, inputs):
        return [SimpleNamespace(tolist=lambda: self._result)]

    def end_profiling(self):
        self._profile.write_text(json.dumps([{"args": {}}, {"args": {"provider": self._provider}}]))
        return str(self._profile)
