"""The values that gpuenv reasons with, the rules that judge them, and the plan. Nothing here does I/O."""
