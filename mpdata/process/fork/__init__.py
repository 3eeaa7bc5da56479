"""Repair what a forked child shares with its parent."""
