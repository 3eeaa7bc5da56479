"""Handles, transfer to workers, shared records and epochs. Nothing here imports torch."""
