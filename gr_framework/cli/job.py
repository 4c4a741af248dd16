"""The process of one run in a study: `python -m gr_framework.cli.job OUT QUALITY`."""

import sys

from gr_framework.cli import main

if __name__ == "__main__":
    out, level = sys.argv[1:]
    # The study wrote this config, from flags and runs that its user had trusted.
    failed = main(["train", f"--config={out}.yaml", f"--out={out}", "--trust-code"])
    if not failed and level != "none":
        failed = main(["quality", out, "--trust-code", *["--no-lpips"] * (level != "full")])
    sys.exit(failed)
