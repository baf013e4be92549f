"""The `mlx-spark` command, which is the Rust program's own code."""

import signal
import sys

from mlx_spark.core import _run_command


def main() -> None:
    """Runs the command on this process's arguments and exits with its status."""
    # The command never returns to the interpreter, which is where Python's handler would run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_run_command(["mlx-spark", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
