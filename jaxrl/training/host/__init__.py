"""Training and evaluation with an environment or a replay that Python keeps."""
