import shlex

import pytest

from jaxrl.cli.main import main


@pytest.fixture
def jaxrl_(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        got = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert got == status, err
        return out + err

    return run
