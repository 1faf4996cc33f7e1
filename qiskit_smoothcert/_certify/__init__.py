"""Draw, vote, bound: from a request to its certificates."""
