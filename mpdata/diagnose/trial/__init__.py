"""Checks that read a dataset in real workers."""
