"""`python -m tilec`."""

from tilec.cli import main

if __name__ == "__main__":
    main()
