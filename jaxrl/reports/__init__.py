"""Diagnostics, plots and animation."""
