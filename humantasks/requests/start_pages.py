"""The pages under "New request"."""

import structlog
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.db import Error as DatabaseError
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from humantasks.access import kept_input
from humantasks.forms.form_input import FormInput
from humantasks.forms.uploads import Uploader
from humantasks.forms.wording import worded
from humantasks.models import Request
from humantasks.pages.answer_form import browser_time_zone
from humantasks.pages.files import store_upload
from humantasks.requests import lifecycle
from humantasks.requests.catalogue import Requestable, offered_to
from humantasks.requests.lifecycle import Submission
from recovery.auth.access import workspaces
from recovery.errors import Invalid, redact
from recovery.models import Role

log = structlog.get_logger(__name__)


@never_cache
@login_required(login_url="inbox:login")
def catalogue(request: HttpRequest) -> HttpResponse:
    offers = sorted(offered_to(request.user).values(), key=lambda one: one.title.casefold())
    return render(request, "bide/inbox/requests/catalogue.html", {"offers": offers})


@csrf_exempt  # `signed_in` checks it
def start(request: HttpRequest, flow: str) -> HttpResponse:
    response = _start(request, flow)
    if getattr(response, "is_blank", False):  # going Back must show the form that was opened, not a new one
        response["Cache-Control"] = "private, no-cache"
    return response


@kept_input.signed_in()
def _start(request: HttpRequest, flow: str) -> HttpResponse:
    if (offer := offered_to(request.user).get(flow)) is None:
        status = 403 if request.method == "POST" else 404
        return render(request, "bide/inbox/requests/not_offered.html", status=status)
    if request.method == "POST":
        return StartPage(request, offer, request.POST).respond()
    if kept := kept_input.take(request):
        return StartPage(request, offer, kept).restored(kept)
    return StartPage(request, offer, QueryDict()).blank()


@require_POST
def upload(request: HttpRequest, workspace: str) -> HttpResponse:
    """Store a file as soon as it is chosen, so that it outlasts signing out before the form is sent."""
    user = request.user
    if not ("file" in request.FILES and workspace in workspaces(user, Role.MEMBER) and offered_to(user)):
        raise Http404
    return store_upload(request, workspace)


class StartPage:
    def __init__(self, request: HttpRequest, offer: Requestable, data: QueryDict) -> None:
        self.request, self.offer, self.problem = request, offer, ""
        self.input = FormInput(offer.form.schema) if offer.form.schema else None
        self.workspaces = workspaces(request.user, Role.MEMBER)
        self.workspace = str(data.get("workspace", "" if self.workspaces[1:] else self.workspaces[0]))
        after = str(data.get("after", ""))
        self.after = int(after) if after.isdecimal() and len(after) < 19 else 0

    def blank(self) -> HttpResponse:
        self.after = lifecycle.latest_number(self.request.user)
        response = self._drawn(200)
        vars(response)["is_blank"] = True
        return response

    def restored(self, kept: QueryDict) -> HttpResponse:
        """The form as it was sent while its person was signed out. Of its files, only stored ones remain."""
        for button in ("add", "remove"):
            kept.pop(button, None)
        if self.input:
            self.input.take_from(kept, {}, Uploader(self.request.user.pk), self._store, is_final=False)
            drawn = self.input.context()["form"].walk()
            if any(one.part.control == "file" and not (one.value or {}).get("id") for one in drawn):
                messages.warning(self.request, _("If a file that you chose is missing, add it again."))
        return self._drawn(200)

    @property
    def _store(self) -> str:
        """The workspace that uploads go to."""
        return self.workspace if self.workspace in self.workspaces else self.workspaces[0]

    def respond(self) -> HttpResponse:
        is_final = not ("add" in self.request.POST or "remove" in self.request.POST)
        if self.input:
            self.input.take(self.request, self._store, is_final=is_final)
        if not is_final:
            return self._drawn(200)
        if self.workspace not in self.workspaces:
            self.problem = _("Your request was not sent. Choose one of your workspaces.")
            return self._drawn(Invalid.status)
        with browser_time_zone(self.request):
            if sent := self._submit():
                return redirect("inbox:request", sent.run_id)
        self.problem = self.problem or _("Your request was not sent. Correct the marked fields.")
        return self._drawn(Invalid.status)

    def _submit(self) -> Request | None:
        values = self.input.values_with_files() if self.input else {}
        is_unread = bool(self.input and self.input.errors)
        sent = Submission(self.request.user, self.offer, self.workspace, values, self.after)
        try:
            # A repeat is looked for first, since a validator may refuse what has already been requested.
            if not is_unread and (earlier := sent.repeated()):
                return self._announced(sent, earlier, False)
            input = self.offer.form.input_from(values)
            return None if is_unread else self._announced(sent, *lifecycle.submit(sent, input))
        except Invalid as refusal:
            if self.input is None:
                raise
            self.input.add_errors(refusal)
        except DatabaseError:
            raise
        except Exception as error:  # a validator of the user's may raise anything
            log.error("a start form's validator raised", flow=self.offer.flow.name, error=redact(error))
            self.problem = _("Your request was not sent.") + " " + worded("broken")
        return None

    def _announced(self, sent: Submission, request: Request, is_new: bool) -> Request:
        is_usual = False
        if not is_new:
            text = _("You have already sent this request, so it was not sent a second time.")
        elif sent.sent_since().exclude(id=request.id).filter(run__finished_at=None).exists():
            text = _(
                "This was sent as a new request. The one that you sent before it still stands, "
                "and you can withdraw it under “My requests”."
            )
        else:
            text, is_usual = _("Your request was sent."), True
        (messages.success if is_usual else messages.warning)(self.request, text)
        return request

    def _drawn(self, status: int) -> HttpResponse:
        context = {"page": self, "offer": self.offer, "problem": self.problem}
        context["stamp"] = kept_input.stamp(self.request, self.request.path)
        context |= self.input.context() if self.input else {}
        return render(self.request, "bide/inbox/requests/start.html", context, status=status)
