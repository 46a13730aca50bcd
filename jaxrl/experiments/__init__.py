"""Training with side effects, and tuned settings."""
