"""A transfer outlives its run. Once that is pruned, nothing says whether it was hidden, so it stays so."""

from django.db.models import Q

from recovery.auth.hidden_runs import RULES, Hidden
from recovery.transfers.models import Publication


def _visible(hidden: Hidden) -> Q:
    orphaned = Q(run=None, wait_id__isnull=False, workspace__in=hidden.workspaces)
    return hidden.shows_run("run_id") & ~orphaned


RULES[Publication] = _visible
