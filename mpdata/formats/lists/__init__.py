"""Text files that list other files."""
