"""Image files."""

from mpdata import legacy

__getattr__ = legacy.moved_names(__name__)
