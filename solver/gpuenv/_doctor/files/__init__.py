"""Diagnose an environment or a program's folder from its files, without running them.

`checks` examines an environment, and `app` a program's folder. Both rest on `load_simulation`, which finds a
framework's native libraries as the system's loader would.
"""
