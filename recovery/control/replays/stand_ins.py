"""Replacing a history's secrets with stand-ins, the same one wherever a secret appears.

A secret is what Bide knows to be one: the content of a secret type, a link's token, a URL's password. It is
replaced inside any text. Whatever else Bide keeps encrypted is replaced unless the history shows it anyway.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from recovery.encryption import UNSEALED, WrongKey, decrypt
from recovery.runs.saved_errors.snapshots import Snapshot
from recovery.values import Saved
from recovery.values.parts import UNSET
from recovery.values.secrets import MASK, spellings

_STRING = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?')
_TOKEN = re.compile(r"gAAAAA[\w-]{60,}=*")
_SEALED_VALUE = re.compile(rf"[^\n]+\n{_TOKEN.pattern}")  # as a compensation's input holds one
_CREDENTIALS = re.compile(
    r"(?:brl|bide)_[\w-]{43}"  # a link's token, or an API key
    r"|://[^/\s:@]{0,200}:(?P<password>[^/\s]{1,2000})@"
    r"|https?://(?P<user>[^/\s:@]{16,2000})@"
    r"|[?&][\w-]{0,40}(?:token|secret|password|api_?key|signature|sig)=(?P<parameter>[^&#\s\"']+)",
    re.IGNORECASE,
)
_FILLED_FORM = "humantasks.forms.values:Filled"  # an answer's values, which hold a saved value of their own
_STAND_IN = "left-out-"
_LONG = 8  # a shorter secret is replaced only as a whole word, and never in a key
_BLANK_FORMS = {"Decimal": "0", "date": "1970-01-01", "float": "0", "complex": "0"}


class StandIns:
    """Give it everything twice: it learns the secrets, and after `begin_replacing`, it replaces them."""

    def __init__(self, secrets: Iterable[str], public: Iterable[Any]) -> None:
        self._secrets, self._public = set(secrets), {None, "", MASK, *public}
        self._messages: list[str] = []
        self._names: dict[str, str] = {}
        self._spelt: dict[str, str] = {}  # each secret, by each of its spellings
        self._is_learning, self._pattern = True, re.compile("(?!)")

    @property
    def count(self) -> int:
        return len(self._names)

    def begin_replacing(self) -> None:
        self._is_learning = False
        self._compile()

    def _compile(self) -> None:
        known = {*self._secrets, *(one for one in self._names if len(one) >= _LONG)} - {"", MASK}
        self._spelt = {form: one for one in sorted(known) for form in spellings(one)}
        patterns = [
            re.escape(one) if len(one) >= _LONG else rf"(?<![\w-]){re.escape(one)}(?![\w-])"
            for one in sorted(self._spelt, key=len, reverse=True)
        ]
        self._pattern = re.compile("|".join(patterns) or "(?!)")

    def include_hidden(self) -> None:
        """From now on, also replace the encrypted values that have been met, inside any text."""
        self._compile()

    def _stand_in(self, secret: str) -> str:
        return self._names.setdefault(secret, f"{_STAND_IN}{len(self._names) + 1}")

    def text(self, text: str) -> str:
        """Text that whoever may read the run can see."""
        if self._is_learning:
            self._secrets.update(found[found.lastgroup or 0] for found in _CREDENTIALS.finditer(text))
            return text
        if text in self._names or (text.startswith(_STAND_IN) and text[len(_STAND_IN) :].isdigit()):
            return self._names.get(text, text)
        text = self._pattern.sub(lambda found: self._stand_in(self._spelt[found[0]]), text)
        return _TOKEN.sub(lambda found: self._stand_in(found[0]), _CREDENTIALS.sub(self._credential, text))

    def _credential(self, found: re.Match[str]) -> str:
        secret = found[found.lastgroup or 0]
        return found[0] if secret.startswith(_STAND_IN) else found[0].replace(secret, self._stand_in(secret))

    def name(self, name: str) -> str:
        """A key, or a call's name. A short one that equals a secret does so by chance."""
        return name if len(name) < _LONG else self.text(name)

    def message(self, text: str) -> str:
        if self._is_learning:
            self._messages.append(text)
        return self.text(text)

    def json(self, text: str, value: Callable[[str], str] | None = None) -> str:
        """JSON text. Only its strings are touched, so each number keeps its digits."""

        def replaced(found: re.Match[str]) -> str:
            try:
                old = json.loads(found[1])
            except ValueError:  # a summary may hold any quotation
                return found[0]
            new = self.name(old) if found[2] else (value or self._string)(old)
            return found[0] if new == old else json.dumps(new) + (found[2] or "")

        return _STRING.sub(replaced, text)

    def _string(self, text: str) -> str:
        if _SEALED_VALUE.fullmatch(text):
            with suppress(WrongKey, ValueError):  # or else it is the user's own token
                return self.saved(text)
        if _TOKEN.fullmatch(text):
            with suppress(WrongKey):
                return UNSEALED + self._sealed_text(decrypt(text))
        if self._is_learning:
            self._public.add(text)
        return self.text(text)

    def _sealed_text(self, text: str) -> str:
        """A callback's URL, or the tool calls of an agent's turn, which list their secret arguments."""
        if not text.startswith("{"):
            return self.text(text) if _CREDENTIALS.search(text) else self._hidden(text)
        calls = json.loads(text)
        for call in calls.values():
            for name in call.get("secret", ()):
                call["arguments"][name] = self._all_secret(call["arguments"].get(name))
        return self.json(json.dumps(calls), self.text)

    def _all_secret(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self._all_secret(item) for key, item in data.items()}
        return [self._all_secret(item) for item in data] if isinstance(data, list) else self._secret(data)

    def saved(self, text: str) -> str:
        """A saved value, with its corrections."""
        plain, corrections = self._saved(Saved.read(text))
        return f"{plain}\n{corrections}" if corrections else plain

    def _saved(self, saved: Saved) -> tuple[str, str]:
        plain = self.json(saved.plain)
        if not saved.corrections:
            return plain, ""
        notes, leaf = json.loads(saved.corrections), self._hidden if saved.confidential else self._shown
        if self._is_learning and saved.confidential:
            json.loads(saved.plain, parse_int=self._note(int), parse_float=self._note(float))
        notes |= {name: self._correction(notes[name], leaf) for name in ("value", "pin") if name in notes}
        return plain, json.dumps(notes, separators=(",", ":"))

    def _note(self, read: Callable[[str], Any]) -> Callable[[str], None]:
        return lambda digits: self._public.add(read(digits))

    def _shown(self, value: Any) -> Any:
        return self._string(value) if isinstance(value, str) else value

    def _hidden(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value if self._is_learning or isinstance(value, bool) or value in self._public else 0
        if self._is_learning or value in self._public:
            return self.text(value)
        masked = self._pattern.sub(MASK, value)
        if any(value in message or masked in message for message in self._messages):
            return self.text(value)
        return self._stand_in(value)

    def _secret(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value and 0
        self._secrets.add(value)
        return value if self._is_learning or value in ("", MASK) else self._stand_in(value)

    def _correction(self, correction: Any, leaf: Callable[[Any], Any]) -> Any:
        match correction:
            case ["parts", name, [["secret", content]]] if "dict" not in str(name).lower():
                return ["parts", name, [["secret", self._correction(content, self._secret)]]]
            case ["parts", name, [*items, ["_saved", str(text)]]] if name == _FILLED_FORM:
                plain, corrections = json.loads(text)
                saved = json.dumps(self._saved(Saved(plain, corrections, confidential=True)))
                return [
                    "parts",
                    name,
                    [*(self._part(key, item, leaf) for key, item in items), ["_saved", saved]],
                ]
            case [*head, list(items)] if head and head[0] in ("edit", "parts"):
                return [*head, [self._part(key, item, leaf) for key, item in items]]
            case ["like", whole]:
                return ["like", self._correction(whole, leaf)]
            case ["exact", name, form]:
                return ["exact", name, form if leaf == self._shown else self._form(name, form, leaf)]
            case ["json", name, _] if "UUID" in name and leaf == self._secret:
                return ["json", name, json.dumps("0" * 32)]
            case ["json", name, text] if "UUID" not in name:
                return ["json", name, self.json(text, leaf)]
            case list():  # a zone, an enum's member or a class
                return correction
        return leaf(correction)

    def _part(self, key: Any, item: Any, leaf: Callable[[Any], Any]) -> list[Any]:
        name = self.name(key) if isinstance(key, str) else key
        return [name, item if key == UNSET else self._correction(item, leaf)]

    def _form(self, name: str, form: Any, leaf: Callable[[Any], Any]) -> Any:
        if name in ("bytes", "bytearray"):
            return self._bytes(form, leaf)
        if isinstance(form, list):  # a time or a duration
            return form
        new = leaf(form)
        return form if new == form else _BLANK_FORMS.get(name, new)

    def _bytes(self, encoded: str, leaf: Callable[[Any], Any]) -> str:
        text = leaf(base64.b64decode(encoded).decode(errors="surrogateescape"))
        return base64.b64encode(text.encode(errors="surrogateescape")).decode()

    def snapshot(self, snapshot: Snapshot) -> Snapshot:
        """A saved error's attributes. Its numbers are kept, since flows decide by a status or a code."""
        nodes: list[Any] = []
        for node in snapshot["nodes"]:
            new: dict[str, Any] = dict(node)
            for name in new.keys() & {"own", "fields", "validation"}:
                new[name] = self._attribute(new[name])
            if "args" in node:
                new["args"] = self._attribute(node["args"])
            if "text" in node:
                new["text"] = self._hidden(node["text"])
            if "group" in node:
                new["group"] = self._hidden(node["group"][0]), node["group"][1]
            nodes.append(new)
        return {**snapshot, "nodes": nodes}

    def _attribute(self, data: Any) -> Any:
        match data:
            case str():
                return self._hidden(data)
            case dict():
                return {name: self._attribute(item) for name, item in data.items()}
            case ["SecretStr", secret]:
                return ["SecretStr", self._secret(secret)]
            case ["bytes" | "bytearray" as tag, encoded]:
                return [tag, self._bytes(encoded, self._hidden)]
            case ["dict", *pairs]:
                return ["dict", *([self._key(key), self._attribute(item)] for key, item in pairs)]
            case ["list" | "tuple" | "set" | "frozenset" | "PosixPath" | "PurePosixPath" as tag, *items]:
                return [tag, *map(self._attribute, items)]
            case ["namedtuple" | "record" as shape, lineage, fields]:
                return [shape, lineage, self._attribute(fields)]
        return data

    def _key(self, key: Any) -> Any:
        return self.name(key) if isinstance(key, str) else self._attribute(key)
