"""The command line, through the package."""


def test_the_command_runs_and_reports_its_status(python):
    done = python("-m", "mlx_spark", "--help")
    assert done.returncode == 0 and "Usage: mlx-spark" in done.stdout
    done = python("-m", "mlx_spark", "inspect", "--model", "absent")
    assert done.returncode == 1 and "absent" in done.stderr
    assert python("-m", "mlx_spark", "no-such-command").returncode == 2
