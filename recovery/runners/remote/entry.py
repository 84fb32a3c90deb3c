"""The entry points: `answer` for a worker's call, and `main` for the runner and `$BIDE_RUNNER`."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from .root import CHECKPOINT_BYTES, Rejected, Root

_USAGE = """usage: "$BIDE_RUNNER" checkpoint TEXT      save a checkpoint (- reads standard input)
       "$BIDE_RUNNER" tool NAME [DETAIL]   record that the command acted on the outside world
       "$BIDE_RUNNER" tools                print the tool events so far, as lines of JSON"""


def answer() -> None:
    from .operations import OPERATIONS

    call = json.loads(sys.stdin.buffer.readline())
    try:
        if sys.platform != "linux":
            raise Rejected(f"A sandbox must run Linux, and this one runs {sys.platform}.")
        root = Root(Path(call["folder"]).expanduser().absolute() / call["launch"])
        reply = OPERATIONS[call["operation"]](root, call)
    except (Rejected, OSError) as error:
        reply = {"refused": str(error)}
    print(f"\n{json.dumps(reply)}")  # on a line of its own, whatever a login script has printed


def main() -> None:
    root = Root(Path(__file__).parents[2])
    verb, *rest = sys.argv[1:] or [""]
    try:
        if verb == "supervise":
            from .runner import Runner

            Runner(root, json.load(sys.stdin)).run(int(rest[0]))
        elif verb == "checkpoint" and len(rest) == 1:
            piped = rest == ["-"]
            root.save_checkpoint(
                sys.stdin.buffer.read(CHECKPOINT_BYTES + 1) if piped else os.fsencode(rest[0])
            )
        elif verb == "tool" and len(rest) in (1, 2):
            name, detail = (os.fsencode(text).decode(errors="replace") for text in [*rest, ""][:2])
            root.add_tool_event(name, detail)
        elif verb == "tools" and not rest:
            sys.stdout.writelines(f"{json.dumps(event)}\n" for event in root.tool_events())
        else:
            sys.exit(_USAGE)
    except UnicodeDecodeError:
        sys.exit("bide-runner: A checkpoint must be UTF-8 text.")
    except Rejected as error:
        sys.exit(f"bide-runner: {error}")
