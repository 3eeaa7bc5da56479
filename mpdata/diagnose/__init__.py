"""Find out why workers would fail on a live dataset."""
