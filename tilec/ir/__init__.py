"""The data structures that both IR levels share."""
