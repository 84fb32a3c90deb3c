"""A long command. Stop `bide up` while it runs and start it again: the command carries on."""

import bide

SCRIPT = """
for part in $(seq $((${BIDE_CHECKPOINT:-0} + 1)) "$PARTS"); do
    sleep 1
    echo "built part $part of $PARTS"
    "$BIDE_RUNNER" checkpoint "$part"
done
echo "$PARTS parts built" > report.txt
"""


@bide.flow
def long_build(seconds: int = 60) -> str:
    built = bide.launch(["sh", "-c", SCRIPT], env={"PARTS": seconds}, files=["report.txt"], timeout="1d")
    return built.files["report.txt"].decode().strip()
