"""The passes, one to a file. `pipeline` lists them in order."""
