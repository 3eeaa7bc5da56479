"""Give a process that is not forked what a forked one would inherit."""
