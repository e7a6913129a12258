"""From source text or a Python function to Tile IR."""
