"""Checks that look at a dataset without reading it."""
