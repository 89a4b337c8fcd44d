"""gpuenv as a process of its own. Inside conda, the collector's settings are conda's."""

import gc


def _program() -> int:
    # Nearly all that a command builds lives until it ends. Looking for cycles in it was a tenth of `plan`'s work.
    gc.set_threshold(100_000)
    from gpuenv._cli.main import main

    status = main()
    gc.freeze()
    return status


if __name__ == "__main__":
    raise SystemExit(_program())
