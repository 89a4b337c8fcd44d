"""Making or changing an environment so that a failure, at any moment, loses nothing.

Start with `transactions.py`. `replacement.py` has the steps of making an environment anew, and `snapshot.py` and
`rollback.py` those of a change in place. `ownership.py` and `journal.py` tell the user's work from gpuenv's.
"""

from gpuenv._environment.transaction.prefix_checks import check_replaceable, is_environment, is_occupied, is_unfinished
from gpuenv._environment.transaction.transactions import RECOVERED, building, changing, recover

__all__ = [
    "RECOVERED",
    "building",
    "changing",
    "check_replaceable",
    "is_environment",
    "is_occupied",
    "is_unfinished",
    "recover",
]
