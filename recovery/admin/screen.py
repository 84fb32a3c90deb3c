"""The base of every admin class. Each of its views, however it is declared, passes through `_guarded`."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

from django.apps import apps
from django.contrib.admin import ModelAdmin
from django.db import DataError, IntegrityError
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.html import format_html_join
from django.utils.text import capfirst
from unfold.forms import AdminForm

from recovery.admin import stale_pages, submissions
from recovery.admin.dependents import CONFIRMED, Dependent
from recovery.admin.faithful_forms import FaithfulForm, SavesAddedRows
from recovery.admin.list_filters import FilteredAdmin
from recovery.admin.pages import Button, Summary, Table
from recovery.base.admin_sites import shares_site
from recovery.base.time_zones import in_readers_zone

_CSRF_INPUT = b'<input type="hidden" name="csrfmiddlewaretoken"'


def _without(lines: list[Any], beginnings: tuple[str, ...]) -> list[Any]:
    kept = [_without(one, beginnings) if isinstance(one, list) else one for one in lines]
    return [one for one in kept if one and not str(one).startswith(beginnings)]


class ScreenAdmin(FilteredAdmin):
    """A form that is sent twice is done once, a stale page undoes nothing, and times are the reader's."""

    name_fields: Sequence[str] = ()  # a change to one of these breaks what `dependents` lists
    caseless_fields: Sequence[str] = ()  # in these, two rows may not differ by letter case alone
    edits_settings = False  # whether a page that is about no row still edits what is saved
    change_form_before_template: Any = "bide/admin/before_form.html"
    delete_confirmation_template = "bide/admin/delete.html"
    delete_selected_confirmation_template = "bide/admin/delete_selected.html"

    class Media:
        css = {"all": ["bide/admin.css"]}

    def dependents(self, request: HttpRequest, row: Any) -> list[Dependent]:
        """What refers to the row by name, and so breaks if it is deleted or renamed."""
        return []

    def broken_by(self, request: HttpRequest, row: Any, form: Any) -> list[Dependent]:
        """What saving the form would break. `row` is still as it was saved."""
        return [] if set(self.name_fields).isdisjoint(form.changed_data) else self.dependents(request, row)

    def page(self, request: HttpRequest, title: str, **context: Any) -> TemplateResponse:
        """Draw `sections`, then `form` with its `submit` button if there is one."""
        base = {**self.admin_site.each_context(request), "opts": self.opts, "title": title}
        # Unfold's header names the list and the row, and has no place for any other title.
        named = (str(self.opts.verbose_name_plural).lower(), str(context.get("original")).lower())
        base["heading"] = "" if title.lower() in named else title
        return TemplateResponse(request, "bide/admin/page.html", base | context)

    def refusal(
        self, request: HttpRequest, sentence: str, *sections: Any, again: str = "Open the page again"
    ) -> TemplateResponse:
        summary = Summary("refused", sentence, [Button(again, request.get_full_path())])
        response = self.page(request, "Nothing was changed", sections=[summary, *sections])
        response.status_code = 409
        return response

    @property
    def urls(self) -> list[URLPattern]:
        return [
            URLPattern(one.pattern, self._guarded(one.callback), one.default_args, one.name)
            for one in self.get_urls()
        ]

    def _guarded(self, view: Callable[..., Any]) -> Callable[..., Any]:
        @in_readers_zone
        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            def answer(asked: HttpRequest) -> Any:
                return view(asked, *args, **kwargs)

            if request.method == "POST" and self.admin_site.has_permission(request):
                response = submissions.once(request, partial(self._post, request, answer))
            else:
                response = answer(request)
            if isinstance(response, TemplateResponse):
                self._mark_forms(request, response)
            return response

        return guarded

    def _post(self, request: HttpRequest, answer: Callable[[HttpRequest], Any]) -> Any:
        try:
            return stale_pages.unless_stale(request, answer, self.edits_settings)
        except stale_pages.Stale as stale:
            headers = ["Field", "When you opened the page", "Now"]
            tables = [Table("What has changed", headers, stale.changes)]
            if stale.entered:
                tables.append(Table("What you entered", ["Field", "Value"], stale.entered))
            sentence = "This has changed since you opened the page, and sending it could undo that change."
            return self.refusal(request, sentence, *tables, again="Open it as it is now")
        except IntegrityError:
            return self.refusal(request, "It conflicts with a change that somebody made at the same moment.")
        except DataError:
            return self.refusal(request, "A value in the form is too large or too long to be saved.")

    def _mark_forms(self, request: HttpRequest, page: TemplateResponse) -> None:
        """Add the guards' fields to each form. Unfold's templates have no block for that."""
        fields = submissions.hidden_fields() | stale_pages.hidden_fields(request, page, self.edits_settings)
        inputs = format_html_join("", '<input type="hidden" name="{}" value="{}">', fields.items())
        content = page.render().content.replace(_CSRF_INPUT, inputs.encode() + _CSRF_INPUT)
        # On Back or reload a browser would fill fields in again by position, over what is saved by then.
        page.content = content.replace(b"<form ", b'<form autocomplete="off" ')

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        """Unfold's replaces Django's form helpers for the whole process, the project's admin included."""
        view = super().changeform_view if shares_site() else partial(ModelAdmin.changeform_view, self)
        return view(request, *args, **kwargs)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        if not shares_site():
            context["adminform"].__class__ = AdminForm
        return super().render_change_form(request, context, *args, **kwargs)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        base = super().get_form(request, obj, change=change, **kwargs)

        def clean(form: BaseForm) -> Any:
            if obj and CONFIRMED not in request.POST and (found := self.broken_by(request, obj, form)):
                vars(request)["bide_dependents"] = found
                form.add_error(None, "Other things depend on this. Confirm the change above, and save again.")
            for name in set(self.caseless_fields) & set(form.changed_data) & set(form.cleaned_data):
                others = self.model._default_manager.exclude(pk=obj and obj.pk)
                if twin := others.filter(**{f"{name}__iexact": form.cleaned_data[name]}).first():
                    form.add_error(name, f"“{getattr(twin, name)}” already exists.")
            return base.clean(form)

        return type(base.__name__, (FaithfulForm, base), {"clean": clean})

    def get_formsets_with_inlines(self, request: HttpRequest, obj: Any = None) -> Any:
        for formset, inline in super().get_formsets_with_inlines(request, obj):
            own = (FaithfulForm,) if inline.extra else (SavesAddedRows, FaithfulForm)
            formset.form = type(formset.form.__name__, (*own, formset.form), {})
            yield formset, inline

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        vars(request)["bide_dependents"] = [one for row in objs for one in self.dependents(request, row)]
        listed, counts, *refusals = super().get_deleted_objects(objs, request)
        # Django lists each row of a many-to-many table, as "User_groups object (1)".
        links = [
            model._meta for model in apps.get_models(include_auto_created=True) if model._meta.auto_created
        ]
        for link in links:
            counts.pop(str(link.verbose_name_plural), None)
        return _without(listed, tuple(f"{capfirst(link.verbose_name)}:" for link in links)), counts, *refusals

    def render_delete_form(self, request: HttpRequest, context: dict[str, Any]) -> HttpResponse:
        shown = {"Other things depend on it": bool(vars(request)["bide_dependents"])}
        return super().render_delete_form(request, context | {"shown": shown})
