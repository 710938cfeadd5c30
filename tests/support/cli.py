"""Running the command line as a user does."""

import contextlib
import io
import json
import os
import subprocess
import sys
from unittest import mock

from microtune.cli import main

MICROTUNE = (sys.executable, "-m", "microtune")


def microtune(*arguments, status=0):
    """In this process, which saves importing TVM each time."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["microtune", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as ending:
            code = ending.code
    return _checked(
        subprocess.CompletedProcess(arguments, code, out.getvalue(), err.getvalue()), status
    )


def microtune_json(*arguments):
    return json.loads(microtune(*arguments, "--json").stdout)


def refusal(*arguments, status=2):
    """What a failing command says, on one line."""
    result = microtune(*arguments, status=status)
    assert "Traceback" not in result.stderr and "fault in microtune" not in result.stderr
    return " ".join(result.stderr.split())


def command(*words, status=0, environment=None, timeout=900, **options):
    environment = {**os.environ, **(environment or {})}
    words = list(map(str, words))
    result = subprocess.run(
        words,
        capture_output=True,
        text=True,
        errors="replace",
        env=environment,
        timeout=timeout,
        **options,
    )
    return _checked(result, status)


def records(folder):
    entries = map(json.loads, (folder / "tuning.jsonl").read_text().splitlines())
    return [entry for entry in entries if "rejected" not in entry]


def _checked(result, status):
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
    return result
