"""Train a scholar. The same command as `scholar train`."""

import sys

from gr_framework.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
