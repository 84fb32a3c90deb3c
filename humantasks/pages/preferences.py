"""A person's settings: their absences and their language."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import get_language_info, gettext as _, gettext_lazy

from humantasks.access import absences, kept_input
from humantasks.access.assignees import active_members
from humantasks.access.names import full_name
from humantasks.languages import offered, preference_of
from humantasks.models import Preference
from humantasks.notifications.substitutes import add_absence
from recovery.auth.access import User, workspaces
from recovery.errors import BideError, Invalid
from recovery.ids import parse_id
from recovery.models import Role


class _PersonField(forms.ModelChoiceField):  # type: ignore[type-arg]
    def label_from_instance(self, user: User) -> str:
        name = full_name(user)
        return name if name == user.get_username() else f"{name} ({user.get_username()})"


def _day(label: Any) -> forms.DateField:
    return forms.DateField(label=label, widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"))


class AbsenceForm(forms.Form):
    user = _PersonField(None, label=gettext_lazy("Who is away"), required=False)
    substitute = _PersonField(None, label=gettext_lazy("Substitute"))
    first_day = _day(gettext_lazy("First day"))
    last_day = _day(gettext_lazy("Last day"))

    def __init__(self, by: User, data: Any = None) -> None:
        super().__init__(data, initial={"first_day": absences.today()}, label_suffix="")
        self._by, administered = by, workspaces(by, Role.ADMIN)
        people: Any = self.fields
        people["substitute"].queryset = active_members(workspaces(by, Role.MEMBER)).order_by(
            by.USERNAME_FIELD
        )
        people["substitute"].empty_label = _("Choose…")
        people["user"].queryset = active_members(administered).exclude(pk=by.pk).order_by(by.USERNAME_FIELD)
        people["user"].empty_label = _("Me")
        if not administered:
            people["user"].widget = forms.HiddenInput()

    def save(self) -> bool:
        if self.is_valid():
            try:
                add_absence(self._by, **self.cleaned_data | {"user": self.cleaned_data["user"] or self._by})
            except Invalid as error:
                self.add_error(error.field, error.extra["errors"][0]["message"])
            except BideError as error:
                self.add_error(None, str(error))
        return not self.errors


def _remove(request: HttpRequest) -> None:
    try:
        for absence in absences.seen_by(request.user).filter(id=parse_id(request.POST["remove"], "absence")):
            absences.remove_absence(request.user, absence)
    except BideError as error:
        messages.error(request, str(error))
    else:
        messages.success(request, _("The absence is removed."))


def _choose_language(user: User, code: str) -> None:
    """Anything but an offered language leaves it to the browser again."""
    chosen = {"language": code, "is_chosen": True} if code in offered() else {"is_chosen": False}
    Preference.objects.update_or_create(user_id=user.pk, defaults=chosen)


@kept_input.signed_in()
def preferences(request: HttpRequest) -> HttpResponse:
    user, data = request.user, request.POST
    form = AbsenceForm(user, data if "substitute" in data else None)
    if "language" in data:
        _choose_language(user, str(data["language"]))
    elif "remove" in data:
        _remove(request)
    elif form.is_bound and form.save():
        messages.success(request, _("The absence is saved."))
    if request.method == "POST" and not form.errors:
        return redirect("inbox:settings")
    saved, is_admin = preference_of(user), bool(workspaces(user, Role.ADMIN))
    rows = [
        {
            "absence": one,
            "name": full_name(one.user),
            "substitute": full_name(one.substitute),
            "is_current": one.first_day <= absences.today(),
            "may_remove": is_admin or one.user == user,
        }
        for one in absences.seen_by(user)
    ]
    context = {
        "form": form if workspaces(user, Role.MEMBER) else None,
        "absences": rows,
        "languages": {code: get_language_info(code)["name_local"] for code in offered()},
        "chosen": saved.language if saved.is_chosen else "",
    }
    return render(request, "bide/inbox/settings.html", context, status=422 if form.errors else 200)
