"""Runs Thread IR on the CPU, with NumPy, and checks every access."""

from tilec.sim.scheduler import shuffled

__all__ = ["shuffled"]
