"""The real command in a process of its own, under a real signal or a real limit on the disk."""

import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path

from gr_framework.cli import main

# The server imports torch once for all the processes.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["gr_framework.runs.runner", "torch._dynamo"])


def sabotaged(arguments, harm, *details):
    """The exit code and the error output."""
    process = PROCESSES.Process(target=_command, args=(arguments, harm, details))
    process.start()
    process.join()
    return process.exitcode, Path("stderr.txt").read_text()


def signal_before(number, file, count):
    """Send the signal just before this file is put in place for the `count`-th time."""
    renames = []

    def audit(event, arguments):
        if event == "os.rename" and file in str(arguments[1]):
            renames.append(event)
            if len(renames) == count:
                os.kill(os.getpid(), number)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(audit)


def limit_files(size):
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def _command(arguments, harm, details):
    with Path("stderr.txt").open("w") as sys.stderr, Path(os.devnull).open("w") as sys.stdout:
        harm(*details)
        code = main(arguments)
    os._exit(code)
