"""Elementwise operations that take more than one instruction."""
