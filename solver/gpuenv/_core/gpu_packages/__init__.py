"""Packages that hold or run GPU code and are no framework, such as vllm or xgboost: their facts and their rules."""
