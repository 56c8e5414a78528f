"""Timings of kdearray beside its peers. Run `python -m benchmarks --help`."""
