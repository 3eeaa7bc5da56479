"""mpdata beside its peers and the datasets that people write by hand. See docs/performance.md."""
