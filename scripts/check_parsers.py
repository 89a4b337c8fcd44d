"""Fuzz the parsers that gpuenv has of its own. A failure is an error that is not one of ours, or a slow input.

    python scripts/check_parsers.py [CASES [PARSER...]]

Each parser gets CASES damaged inputs, and a tenth as many in which a piece is repeated to 60 kB. The seeds are fixed.
"""

import signal
import sys
import tempfile
import traceback
from collections import Counter
from importlib import import_module
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent / "tests")  # in place of this folder, whose names clash
SECONDS = 1.5  # of processor time for one input


class Slow(BaseException):
    pass


def too_slow(*_: object) -> None:
    raise Slow


def main(cases: int, names: list[str]) -> int:
    fuzzing, failures = import_module("rig.fuzzing"), Counter[str]()
    signal.signal(signal.SIGVTALRM, too_slow)
    for name in names or fuzzing.READERS:
        read, inputs = 0, [(seed, 0) for seed in range(cases)] + [(seed, 60_000) for seed in range(cases // 10)]
        with tempfile.TemporaryDirectory() as folder:
            for seed, stretch in inputs:
                data = fuzzing.damaged(name, seed, stretch=stretch)
                try:
                    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
                    read += fuzzing.survives(name, data, Path(folder))
                except (Exception, Slow) as error:
                    frames = traceback.extract_tb(error.__traceback__)
                    ours = next((frame for frame in reversed(frames) if "gpuenv" in frame.filename), frames[-1])
                    place = f"{type(error).__name__} at {ours.filename.rpartition('gpuenv')[2]}:{ours.lineno}"
                    failures[place] += 1
                    if failures[place] == 1:
                        print(f"  {name} {seed} {stretch}: {place}: {str(error)[:100]!a}", flush=True)
                finally:
                    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        print(f"{name}: {len(inputs)} inputs, {read} read", flush=True)
    print(f"{failures.total()} failures")
    return int(bool(failures))


if __name__ == "__main__":
    raise SystemExit(main(int(sys.argv[1]) if sys.argv[1:] else 2000, sys.argv[2:]))
