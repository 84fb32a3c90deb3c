"""Whether the loaded code has changed since a call was recorded: what tells a deploy from drift.

Two workers of one release have loaded different modules, since some are imported late. So a manifest has an
entry for each, and two manifests differ only where an entry that both have does.
"""

import hashlib
import json
import sys
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from recovery.models import CodeManifest
from recovery.runs.definitions import FLOWS
from recovery.runs.module_origins import SITE_FOLDERS, is_library
from recovery.values import digest

# Each module's spec, which a reload replaces, and the digest of its file when that spec was first seen.
_MODULES: dict[str, tuple[Any, str]] = {}


def read_modules() -> dict[str, str]:
    """Digests of the project's modules and Bide's. Call it at start-up too, before the files can change."""
    for name in _project_modules(len(sys.modules)):
        members = _members(sys.modules.get(name))
        if members and (name not in _MODULES or _MODULES[name][0] is not members.get("__spec__")):
            _MODULES[name] = members.get("__spec__"), _file_digest(members.get("__file__", ""))
    return {name: found for name, (_, found) in _MODULES.copy().items()}


@lru_cache(maxsize=1)
def _project_modules(module_count: int) -> list[str]:
    """The loaded modules that are not libraries, except `__main__`, which differs between processes."""
    files = {name: _members(module).get("__file__") for name, module in sys.modules.copy().items()}
    return [
        name
        for name, file in files.items()
        if isinstance(file, str) and not name.endswith("main__") and not is_library(name, file)
    ]


def _members(module: object) -> dict[str, Any]:
    """A module's `__dict__`, read without getattr, which makes a lazy module load."""
    return object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}


def _file_digest(file: str) -> str:
    with suppress(OSError):
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:12]
    return ""


@cache
def _libraries() -> dict[str, str]:
    """The libraries' versions, from their folders' names. An upgrade of pydantic can reword every form."""
    found = [path.stem.partition("-") for site in SITE_FOLDERS for path in Path(site).glob("*.dist-info")]
    return {f"library {name}": version for name, _, version in found}


def _manifest() -> dict[str, str]:
    flows = {f"flow {name}": flow.definition for name, flow in list(FLOWS.items())}
    return read_modules() | _libraries() | flows


def save_manifest() -> str:
    """The digest of this process's manifest, which is saved in the current transaction if it is new."""
    parts = _manifest()
    name = _digest(frozenset(parts.items()))
    if not CodeManifest.objects.filter(digest=name).exists():
        CodeManifest.objects.bulk_create([CodeManifest(name, parts)], ignore_conflicts=True)
    return name


@lru_cache(maxsize=1)
def _digest(parts: frozenset[tuple[str, str]]) -> str:
    return digest(json.dumps(sorted(parts)))[:32]


def code_has_changed(since: str) -> bool:
    """Whether the code differs from that manifest. True if unknown, as for release 0.1's calls."""
    then, now = CodeManifest.objects.filter(digest=since).first(), _manifest()
    return then is None or any(now.get(name, part) != part for name, part in then.parts.items())
