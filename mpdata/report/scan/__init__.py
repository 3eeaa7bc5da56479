"""The report of ``scan``."""
