"""Restarts Python with the folder that holds our `mlx` module first on its path."""

import os
import sys

USAGE = "usage: python -m mlx_spark.as_mlx (SCRIPT | -m MODULE) [ARGS...]"


def main(arguments: list[str]) -> None:
    """Replaces this process with the program, which so keeps its own `__main__` and exit code."""
    if arguments in (["-h"], ["--help"]):
        print(USAGE)
        return
    if arguments in ([], ["-m"]):
        print(USAGE, file=sys.stderr)
        sys.exit(2)
    if sys.flags.ignore_environment:
        sys.exit("as_mlx works through PYTHONPATH, which python's -E and -I options switch off")
    folders = [os.path.join(os.path.dirname(__file__), "path"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    # What precedes `-m mlx_spark.as_mlx` on the command line is meant for the interpreter.
    options = sys.orig_argv[1 : -len(arguments) - 2]
    os.execv(sys.executable, [sys.executable, *options, *arguments])


if __name__ == "__main__":
    main(sys.argv[1:])
