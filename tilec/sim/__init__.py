"""Runs Thread IR on the CPU, with NumPy, and checks every access."""
