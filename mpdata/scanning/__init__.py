"""Decode every file of a dataset, and name the bad ones."""
