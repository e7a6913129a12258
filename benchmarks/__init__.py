"""Times tilec beside its peers on a GPU. Run `python -m benchmarks --help`."""
