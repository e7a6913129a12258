"""The operations of the tile language, by family."""
