"""Each module measures the figures of one page of the manual. `make bench` runs them all."""
