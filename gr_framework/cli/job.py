"""The process of one run in a study: `python -m gr_framework.cli.job OUT QUALITY`."""

import sys

from gr_framework.cli import main


def run_job(out: str, quality: str) -> int:
    # The study wrote this config, from flags and runs that its user had trusted.
    failed = main(["train", f"--config={out}.yaml", f"--out={out}", "--trust-code"])
    if failed or quality == "none":
        return failed
    return main(["quality", out, "--trust-code", *["--no-lpips"] * (quality != "full")])


if __name__ == "__main__":
    sys.exit(run_job(*sys.argv[1:]))
