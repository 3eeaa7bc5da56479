"""Rules that read source code, find faults and, where it is safe, rewrite them. No torch."""
