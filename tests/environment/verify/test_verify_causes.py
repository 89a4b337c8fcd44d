"""What a failed verify says, and how it gets to a terminal of any encoding."""

import io
import sys
from dataclasses import replace

from environment.verify.verify_rig import GPU, codes, compile_library, lock_for
from gpuenv._base.process import capture
from gpuenv._cli.main import main
from gpuenv._cli.report import Report
from gpuenv._cli.session import Session
from gpuenv._core.gpu_packages.verdicts import PackageVerdict, PresentPackage
from gpuenv._operations.verify import prove


def test_doctors_cause_leads_and_its_evidence_is_shown(env, capsys):
    env.torch()
    env.write("torch/version.py", "__version__ = '2.7.1'\ncuda = '12.6'\n")
    env.write("torch-2.7.1.dist-info/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 2.7.1\n")
    env.write("torch-2.7.1.dist-info/RECORD", "torch/__init__.py,,\ntorch/lib/libtorch_cuda.so,,\n")
    compile_library(env.site / "torch/lib/libtorch_cuda.so")
    env.write("torch/__init__.py", "raise RuntimeError('no luck')")
    session = Session("gpuenv", as_json=False)
    proof = prove(env.prefix, replace(GPU, driver="470.82.01", cuda="11.4", glibc="2.35"), None, session.context)
    assert [finding.code for finding in proof.findings] == ["driver-too-old", "verify-failed"]
    session.show(Report(proof.findings))
    out = capsys.readouterr().out
    assert out.index("470.82.01") < out.index("Evidence") < out.index("no luck")


def test_a_legacy_code_page_does_not_stop_a_report(monkeypatch, tmp_path):
    stream = io.TextIOWrapper(io.BytesIO(), "cp437", write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    assert main(["verify", "-p", str(tmp_path / "é张")]) == 2
    Session("gpuenv", as_json=False).progress("张")
    assert b"/\x82?." in stream.buffer.getvalue()
    assert stream.buffer.getvalue().endswith(b"\\u5f20...\n")


def test_a_childs_lines_are_utf_8_or_else_in_the_locales_encoding(monkeypatch):
    monkeypatch.setattr("locale.getencoding", lambda: "cp1252")
    assert capture(["printf", r"Zo\303\251\r\nZo\351\n"]).out == "Zoé\nZoé\n"


def test_a_cpu_framework_that_came_with_a_gpu_package_does_not_fail(env):
    env.torch(cuda="")
    env.install("torch", {"torch/__init__.py": None})
    env.install("app", {"app.py": ""}, requires=["torch"])
    context = Session("gpuenv", as_json=False).context
    lock = lock_for(pip=("app",))
    assert ("cpu-build", "error") in codes(prove(env.prefix, GPU, lock, context))
    speech = PackageVerdict(package=PresentPackage(name="ctranslate2", version="4.9.5"))
    assert codes(prove(env.prefix, GPU, lock, context, gpu_packages=[speech])) == []
