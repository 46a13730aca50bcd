"""`python -m jaxrl`."""

import os
import sys


def _demote_current_folder() -> None:
    """Python puts it first on the path, where a run's files could pass for installed packages.

    It stays, in last place, if the user names an environment or if workers need it to find jaxrl.
    """
    here = os.getcwd()
    if sys.flags.safe_path or sys.path[0] != here:
        return
    del sys.path[0]
    named = any(word.partition("=")[0] == "--env" for word in sys.argv)
    if named or os.path.dirname(os.path.dirname(__file__)) == here:
        sys.path.append(here)


if __name__ == "__main__":
    _demote_current_folder()
    from jaxrl.cli.main import main

    raise SystemExit(main())
