from recovery.runners.flows import launch as launch
from recovery.runners.public import (
    GitRevision as GitRevision,
    LaunchFailed as LaunchFailed,
    LaunchResult as LaunchResult,
    Sandbox as Sandbox,
    SandboxUnreachable as SandboxUnreachable,
)
