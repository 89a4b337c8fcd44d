"""Find the cause of a broken GPU setup. Nothing here changes a file.

`files` examines an environment or a program's folder, and `logs` reads an error text. `examine` holds the entry
points of the first, and `model` the results that both give.
"""
