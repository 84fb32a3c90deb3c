"""`make messages`: gather the texts to translate, and update and compile each catalogue."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bide._local.programs import Program

ROOT = Path(__file__).parents[2]
LOCALE = ROOT / "humantasks" / "locale"
GETTEXT = Program("gettext", "xgettext", (), conda="", apt="gettext", brew="gettext")
_SOURCES = ["humantasks", "config", "recovery/auth", "recovery/api"]
_SKIPPED = shutil.ignore_patterns("locale", "static", "__pycache__")
_HEADER = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\n'


def gettext(tool, *arguments):
    program = Path(GETTEXT.find()).with_name(tool)
    return subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout


def extracted():
    """The template of a catalogue, with no date or line numbers, so that it changes only with the texts."""
    with tempfile.TemporaryDirectory() as folder:
        for source in _SOURCES:
            shutil.copytree(ROOT / source, Path(folder, source), ignore=_SKIPPED)
        Path(folder, "locale").mkdir()
        command = [sys.executable, "-m", "django", "makemessages", "-l", "xx", "--keep-pot", "--no-location"]
        path = f"{Path(GETTEXT.find()).parent}:/usr/bin:/bin"
        subprocess.run(command, cwd=folder, env={"PATH": path}, check=True, capture_output=True)
        entries = gettext("msgcat", "--no-wrap", "--sort-output", f"{folder}/locale/django.pot")
    return _HEADER + entries.partition("\n\n")[2]


if __name__ == "__main__":
    (LOCALE / "django.pot").write_text(extracted())
    for catalogue in LOCALE.glob("*/LC_MESSAGES/django.po"):
        gettext("msgmerge", "-qUN", "--no-wrap", "--backup=none", catalogue, LOCALE / "django.pot")
        gettext("msgattrib", "--no-obsolete", "--no-wrap", catalogue, "-o", catalogue)
        gettext("msgfmt", "--check-format", catalogue, "-o", catalogue.with_suffix(".mo"))
