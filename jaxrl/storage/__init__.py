"""Run folders and saved policies."""
