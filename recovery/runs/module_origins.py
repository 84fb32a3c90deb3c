"""Whose code a module is: Bide's, a library's, or the project's."""

import site
import sysconfig
from functools import cache
from pathlib import Path

from recovery.runs.definitions import FLOWS

_ROOT = Path(__file__).parents[2]
OWN_PACKAGES = ("bide", "engagement", "humantasks", "recovery", "sync")
_OWN = tuple(f"{_ROOT / name}/" for name in OWN_PACKAGES)
SITE_FOLDERS = (*site.getsitepackages(), site.getusersitepackages())
_INSTALLED = ("<frozen ", *(f"{folder}/" for folder in (sysconfig.get_path("stdlib"), *SITE_FOLDERS)))


def is_bides(file: str) -> bool:
    return file.startswith(_OWN)


def is_library(module: str, file: str) -> bool:
    """Whether a module is a library's. An installed package that defines a flow counts as the project's."""
    installed = file.startswith(_INSTALLED) or "/site-packages/" in file
    return installed and module.partition(".")[0] not in _packages_with_flows(len(FLOWS))


@cache
def _packages_with_flows(flow_count: int) -> set[str]:
    return {str(flow.function.__module__).partition(".")[0] for flow in list(FLOWS.values())}
