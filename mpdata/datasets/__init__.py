"""The dataset classes."""
