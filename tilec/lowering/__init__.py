"""What tile operations need in order to become thread code."""
