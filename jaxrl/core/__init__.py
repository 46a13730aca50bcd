"""Spaces, records and protocols."""
