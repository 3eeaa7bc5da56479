"""What the source code says, without running it."""
