"""``python -m exactknn``."""

import sys

from exactknn._cli import main

if __name__ == "__main__":
    sys.exit(main())
