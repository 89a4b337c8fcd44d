"""A site's file of rows, and short views of a command's JSON."""

ROWS = """\
schema = 1
name = "torch"

[evidence.ours]
kind = "reported"
url = "https://wiki.example.org/gpu"

[[build]]
source = "pypi"
versions = ["95.0.0"]
platforms = ["linux-64"]
cuda = "12.6"
targets = "70 80"
python = ["3.12"]
evidence = ["ours"]
"""
ISSUE = """
[[issue]]
versions = "==2.10.0"
severity = "error"
message = "It hangs on our network."
evidence = ["ours"]
"""


def version(data):
    return data["builds"][0]["version"] if data["builds"] else None


def codes(data):
    return [finding["code"] for finding in data["findings"]]


def words(data):
    return " ".join(f"{finding['message']} {finding['fix']}" for finding in data["findings"])
