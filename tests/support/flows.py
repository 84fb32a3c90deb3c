import bide


def as_flow(body):
    """A flow of a test's own. The next test does not see it."""
    return bide.flow(name="f")(body)
