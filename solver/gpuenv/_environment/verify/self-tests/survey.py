"""Print the version of Python, which of the named frameworks it has, and the variables that they would see."""

import importlib.util
import json
import os
import sys

if __name__ == "__main__":
    specs = [importlib.util.find_spec(name) for name in sys.argv[1:]]
    hook = getattr(sys.modules.get("_gpuenv_startup"), "hook", None)
    if hook:
        hook.set_variables()
    answer = {
        "python": "{}.{}".format(*sys.version_info),
        "frameworks": [spec.name for spec in specs if spec and spec.has_location],
        "variables": dict(os.environ),
        "hooked": bool(hook),
    }
    print("\n" + json.dumps(answer))
