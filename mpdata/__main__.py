"""``python -m mpdata``."""

import sys

from mpdata.cli import main

if __name__ == "__main__":
    sys.exit(main())
