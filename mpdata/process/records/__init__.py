"""``Records``, the table that all workers share."""

from mpdata import legacy

__getattr__ = legacy.moved_names(__name__)
