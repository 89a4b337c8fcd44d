"""What gpuenv does for a user: lock, create, change, check and download. Values go in and results come out."""
