"""A flow's start form, for the admin's Start screen."""

import inspect
from functools import lru_cache
from typing import Any

from django.db import Error as DatabaseError
from django.http import HttpRequest

from humantasks.forms.form_input import FormInput
from humantasks.requests.start_forms import StartForm
from recovery.admin.run_start import INPUT_FORMS
from recovery.errors import Invalid, describe
from recovery.runs.extension import Flow
from recovery.values.numbers import respelt


class _OperatorsForm(StartForm):
    def guessed(self, parameter: inspect.Parameter) -> Any:
        """An operator may give an untyped parameter whatever the API could: text, a number or JSON."""
        guess = super().guessed(parameter)
        return guess if type(parameter.default) is guess else Any


_form_of = lru_cache(maxsize=256)(_OperatorsForm)


class AdminInputForm:
    template = "bide/inbox/requests/admin_fields.html"

    def __init__(self, flow: Flow[..., Any]) -> None:
        self._form, self.problem = _form_of(flow), ""
        self._input = FormInput(self._form.schema) if self._form.schema else None

    def read(self, request: HttpRequest, workspace: str) -> dict[str, Any] | None:
        if self._input is None:
            return {}
        is_final = not ("add" in request.POST or "remove" in request.POST)
        self._input.take(request, workspace, is_final=is_final)
        if not is_final:
            return None
        values = self._input.values_with_files()
        try:
            # Validation drops the 0 of 19.90, which the run's page should show as it was typed.
            input: dict[str, Any] = respelt(self._form.input_from(values), values)
            return None if self._input.errors else input
        except Invalid as refusal:
            self._input.add_errors(refusal)
        except DatabaseError:
            raise
        except Exception as error:  # a validator of the user's may raise anything
            self.problem = f"A validator of the flow's input raised {describe(error)}"
        return None

    def refuse(self, refusal: Invalid) -> None:
        if self._input:
            self._input.add_errors(self._form.relocated(refusal, "input"))
        else:
            self.problem = str(refusal)

    def drawn(self) -> dict[str, Any]:
        if self._input is None:
            return {}
        context = self._input.context()
        return context | {
            "has_times": any(one.part.control == "datetime-local" for one in context["form"].walk())
        }


INPUT_FORMS.append(AdminInputForm)
