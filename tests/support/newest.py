"""Sets up build/newest: the newest Python on which Bide installs, with the newest Django, and no lock file.

Django is installed first, as in a project that is about to add Bide, and must be the same afterwards.
This module needs only the standard library.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from bide._local.programs import Program, SetUpError, Unusable, home

ROOT = Path(__file__).parents[2]
ENVIRONMENT = ROOT / "build" / "newest"
PYTHON = ENVIRONMENT / "bin" / "python"
UV = ROOT / "build" / "uv" / "bin" / "uv"
VERSIONS = ("3.15", "3.14", "3.13", "3.12")
# What the project has before Bide comes.
THE_PROJECTS = ("django", "django-unfold")
TOOLS = (
    "aiosmtpd botbuilder-schema hatchling httpx hypothesis pip playwright pytest-django pytest-timeout "
    "pytest-xdist slack-sdk trustme"
)
# Without a wheel these would be compiled, so a Python that is too new for them is passed over.
COMPILED = "cryptography greenlet hiredis nh3 psycopg-binary pydantic-core rpds-py"


class Python(Program):
    @property
    def prefix(self) -> Path:
        return home() / "programs" / self.binary


def python(version: str) -> Program:
    folders = (f"{Path.home()}/.pyenv/versions/*/bin", f"{Path.home()}/.local/share/uv/python/*/bin")
    name = f"python{version}"
    return Python(f"Python {version}", name, folders, f"python={version}", name, f"python@{version}")


def pip(*arguments: str) -> str:
    return subprocess.check_output([sys.executable, "-m", "pip", *arguments], text=True)


def uv(*arguments: str | Path) -> None:
    index = re.search(r"^[^.]*\.index-url='(.*)'", pip("config", "list"), re.MULTILINE)
    environment = ({"UV_DEFAULT_INDEX": index[1]} if index else {}) | dict(os.environ)
    subprocess.run([UV, "--quiet", *arguments], env=environment, cwd=ROOT, check=True)


def create_with(binary: Path) -> None:
    try:
        uv("venv", "--clear", "--python", binary, ENVIRONMENT)
    except subprocess.CalledProcessError:
        raise Unusable("it could not create an environment") from None


def versions() -> str:
    script = (
        "import platform, importlib.metadata as m\n"
        f"print('Python', platform.python_version(), *(f'{{n}} {{m.version(n)}}' for n in {THE_PROJECTS}))"
    )
    return subprocess.check_output([PYTHON, "-c", script], text=True).strip()


def install() -> None:
    uv("pip", "install", "--python", PYTHON, *THE_PROJECTS)
    before = versions()
    wheels = [f"--only-binary={name}" for name in COMPILED.split()]
    uv("pip", "install", "--python", PYTHON, *wheels, "-e", ".[testing]", *TOOLS.split())
    if (after := versions()) != before:
        raise SystemExit(f"Installing Bide changed the project's packages from {before} to {after}.")


def main() -> None:
    done = ENVIRONMENT / "installed"
    sources = (ROOT / "pyproject.toml", Path(__file__))
    if done.exists() and PYTHON.exists() and done.stat().st_mtime > max(s.stat().st_mtime for s in sources):
        return print(versions())
    if not UV.exists():
        [pin] = re.findall(r"uv==[\d.]+", (ROOT / "Makefile").read_text())
        pip("install", "-qq", "--no-cache-dir", "--upgrade", "--target", str(UV.parents[1]), pin)
    for version in VERSIONS:
        try:
            python(version).first_to(create_with)
            install()
        except (SetUpError, subprocess.CalledProcessError) as error:
            print(f"Passing over Python {version}: {error}", file=sys.stderr)
        else:
            done.touch()
            return print(versions())
    shutil.rmtree(ENVIRONMENT, ignore_errors=True)
    raise SystemExit(f"Bide could not be installed on Python {VERSIONS[-1]} or later. See above for why.")


if __name__ == "__main__":
    main()
