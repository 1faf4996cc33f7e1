"""Draw, vote, bound: from a table to its certificates."""
