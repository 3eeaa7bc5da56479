"""Inspect data and datasets, and report what is wrong with them."""
