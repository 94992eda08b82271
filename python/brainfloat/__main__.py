"""The `brainfloat` command."""

import signal
import sys

from brainfloat import _core


def main() -> int:
    # The command has its own handler, and Python's would raise once it has returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _core.run_command(["brainfloat", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
