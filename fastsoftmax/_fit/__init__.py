"""The solver behind the classifiers. It sees data only as sums over rows: see `rows`."""
