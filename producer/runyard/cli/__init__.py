"""The `runyard` command. Worker commands join through the `runyard.commands` entry points."""

from runyard.cli.exit_status import ExitStatus


def main() -> None:
    try:
        # Imported here so that Ctrl-C during a slow start shows no traceback.
        from runyard.cli.app import run

        run()
    except KeyboardInterrupt:
        raise SystemExit(ExitStatus.INTERRUPTED) from None
