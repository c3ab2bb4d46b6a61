"""``python -m pgmbayes``."""

import sys

from pgmbayes.cli import main

if __name__ == "__main__":
    sys.exit(main())
