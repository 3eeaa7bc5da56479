"""Batch samplers whose order depends on a seed and the epoch."""

from mpdata import legacy

__getattr__ = legacy.moved_names(__name__)
