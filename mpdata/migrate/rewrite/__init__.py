"""Edits to the source code."""
