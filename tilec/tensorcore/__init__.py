"""Matrix products: the ways to compute one, and the shared-memory rings that feed them."""
