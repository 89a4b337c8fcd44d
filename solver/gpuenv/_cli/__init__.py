"""The command line, `gpuenv` and `conda gpuenv`. It parses arguments and presents results, and nothing else."""
