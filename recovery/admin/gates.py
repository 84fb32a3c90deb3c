from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest
from django.shortcuts import redirect

from recovery.admin.base import DeploymentAdmin
from recovery.admin.mentions import shown_name
from recovery.admin.pages import Table
from recovery.auth.feature_gates import WHEN_OFF, Gate
from recovery.base.admin_sites import register
from recovery.models import Switch


class GatesForm(forms.Form):
    def __init__(self, data: Any) -> None:
        super().__init__(data, label_suffix="")
        for gate in Gate:
            self.fields[gate.value] = forms.BooleanField(
                label=gate.label,
                help_text=WHEN_OFF[gate],
                required=False,
                initial=gate.is_on,
            )


@register(Switch)
class GateAdmin(DeploymentAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        operator = self.is_operator(request)
        form = GatesForm(request.POST if request.method == "POST" else None)
        if form.is_valid():
            for name in form.changed_data:
                Gate(name).switch(form.cleaned_data[name], request.user.get_username())
            messages.success(request, "Saved." if form.changed_data else "Nothing was changed.")
            return redirect(request.path)
        switches = Switch.objects.in_bulk()
        rows = [
            [
                gate.label,
                "on" if gate.is_on else "off",
                last and shown_name(request, last.by),
                last and last.at,
            ]
            for gate in Gate
            for last in [switches.get(gate.value)]
        ]
        return self.page(
            request,
            "Feature gates",
            sections=[Table("Gates", ["Gate", "State", "Last switched by", "When"], rows)],
            question="Off stops new emissions only. What exists stays readable and answerable.",
            form=form if operator else None,
            submit="Save",
        )
