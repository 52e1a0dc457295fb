"""`python -m primitives`."""

import sys

from primitives.cli.commands import main

if __name__ == "__main__":
    sys.exit(main())
