"""Saying when a conditional field applies."""

from django.utils.translation import gettext as _

from humantasks.forms.branches import Branch, Condition
from humantasks.forms.options import yes_or_no
from humantasks.forms.parts import FormPart


def note_on(branches: list[Branch], group: FormPart, is_conditional: bool) -> str:
    """When a field applies, or is needed, if that can be said simply."""
    cases = [_case(branch.conditions, group) for branch in branches]
    if not cases or None in cases or len({case[0] for case in cases if case}) > 1:
        return _("Fill this in if it applies to your other answers.") if is_conditional else ""
    label = next(case[0] for case in cases if case)
    choices = ", ".join(dict.fromkeys(choice for case in cases if case for choice in case[1]))
    words = {"field": label, "choices": choices}
    if not choices:
        return (
            _("Only if “%(field)s” is filled in.")
            if is_conditional
            else _("Needed if “%(field)s” is filled in.")
        ) % words
    return (
        _("Only if “%(field)s” is: %(choices)s.")
        if is_conditional
        else _("Needed if “%(field)s” is: %(choices)s.")
    ) % words


def _case(conditions: tuple[Condition, ...], group: FormPart) -> tuple[str, list[str]] | None:
    """The one field on which a branch depends, and the choices that select it. With none, any value does."""
    if len(conditions) != 1 or not (test := conditions[0].test) or test.keys() - {"properties", "required"}:
        return None
    names = {*test.get("properties", ()), *test.get("required", ())}
    if len(names) != 1 or (part := group.parts.get(name := names.pop())) is None:
        return None
    if not test.get("properties"):
        return (part.label, []) if conditions[0].is_met else None
    options = yes_or_no() if part.control == "checkbox" else part.options
    chosen = [label for label, value in options.values() if conditions[0].holds({name: value})]
    return (part.label, chosen) if chosen and part.control != "choices" else None
