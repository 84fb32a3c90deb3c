import io
import json

from django.core.management import call_command

import bide


def command(*arguments):
    """Its exit status, standard output and standard error."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    try:
        call_command(*map(str, arguments), stdout=out, stderr=err)
    except SystemExit as exit:
        status = exit.code
    return status, out.getvalue(), err.getvalue()


def replayed(run_or_file, *options):
    status, out, _ = command("replay", getattr(run_or_file, "id", run_or_file), "--json", *options)
    return json.loads(out) | {"exit": status}


def exported(run, folder):
    path = folder / f"{run.id}.json"
    command("runs", "export", run.id, "--output", path)
    return path


def deploy(function):
    """Make this the code of the flow `subject`."""
    return bide.flow(name="subject")(function)
