"""mpdata beside the datasets that people write by hand. See docs/performance.md."""
