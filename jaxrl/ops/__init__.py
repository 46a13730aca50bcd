"""Array mathematics."""
