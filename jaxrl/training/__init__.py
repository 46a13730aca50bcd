"""The loop, its collectors and evaluation."""
