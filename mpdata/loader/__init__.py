"""DataLoader: how workers start, and how batches come back."""
