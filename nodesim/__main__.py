"""`python -m nodesim`."""

from nodesim.cli import main

if __name__ == "__main__":
    main()
