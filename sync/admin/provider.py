from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest
from django.shortcuts import redirect

from recovery.admin.base import DeploymentAdmin
from recovery.admin.pages import Facts, Summary, Table
from recovery.base.admin_sites import register
from recovery.base.durations import format_moment
from recovery.errors import BideError, Conflict
from sync import repositories
from sync.models import Episode, Space
from sync.schedule import canary
from sync.status import EmbeddingState, embedding_state


def _probe() -> str:
    canary.probe_now()
    return "A probe is due now, or under way. Reload this page for its result."


def _embed() -> str:
    if not Space.objects.filter(retired=False).exists():
        raise Conflict("Nothing has been embedded yet, or all of it is due to be embedded again already.")
    repositories.embed_again()
    return "Each repository will be embedded again at its next sync."


_ACTIONS = {"probe": _probe, "embed": _embed}


class ActionForm(forms.Form):
    action = forms.ChoiceField(
        choices=[
            ("probe", "Probe now"),
            ("embed", "Embed everything again at the next syncs, because the model changed under its name"),
        ],
        widget=forms.RadioSelect,
        initial="probe",
    )


@register(Episode)
class ProviderAdmin(DeploymentAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        operator = self.is_operator(request)
        form = ActionForm(request.POST if request.method == "POST" else None)
        if form.is_valid():
            try:
                outcome = _ACTIONS[form.cleaned_data["action"]]()
            except BideError as error:
                form.add_error(None, str(error))
            else:
                messages.success(request, outcome)
                return redirect(request.path)
        state = embedding_state(canary.open_episode())
        facts = {
            "Model": state.model or "none",
            "Dimensions": state.dimensions,
            "Vectors": state.dimensions and ("indexed by pgvector" if state.pgvector else "scanned exactly"),
        }
        rows = [
            [episode.opened_at, episode.closed_at or "open", episode.generation, episode.probed_at]
            for episode in Episode.objects.order_by("-id")[:20]
        ]
        headers = ["Opened", "Closed", "Healthy probes", "Last probe"]
        return self.page(
            request,
            "Embedding provider",
            sections=[_summary(state), Facts("Provider", facts), Table("Episodes", headers, rows)],
            form=form if operator and (state.model or state.episode) else None,
            submit="Go ahead",
        )


def _summary(state: EmbeddingState) -> Summary:
    episode = state.episode
    if episode is None and state.model:
        return Summary("ok", "No repository is waiting for the provider.")
    if episode is None:
        return Summary(
            "off", "Search is by words. Set BIDE_EMBEDDINGS_URL and BIDE_EMBEDDINGS_MODEL for meaning."
        )
    if episode.stop_reason:
        return Summary("failed", f"The probes are resting until a sync fails again. {episode.stop_reason}")
    following = (
        f" The next probe is at {format_moment(episode.next_probe_at)}." if episode.next_probe_at else ""
    )
    if episode.probe_error:
        return Summary("failed", f"The last probe failed. {episode.probe_error}{following}")
    said = "The last probe passed." if episode.probed_at else "A sync could not embed."
    return Summary("checking", said + following)
