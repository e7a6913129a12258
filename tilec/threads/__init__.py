"""Per-thread code in Tile IR. Its values are scalars, so the tile passes carry it unchanged."""
