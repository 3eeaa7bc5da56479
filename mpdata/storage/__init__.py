"""Where bytes come from. No code above this package touches the file system for users' data."""
