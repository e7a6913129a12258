"""A compiler for a small GPU tile language."""
