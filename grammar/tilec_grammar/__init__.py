"""The grammar of `.tile` files."""
