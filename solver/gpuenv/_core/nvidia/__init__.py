"""The rules that are particular to NVIDIA's drivers, GPUs and libraries."""
