"""The rules that name a person or a group."""

import re
from collections.abc import Iterator, Sequence

from engagement.models import Rule
from engagement.rules.evaluation import entries
from recovery.admin.dependents import Dependent
from recovery.admin.mentions import among, finder
from recovery.admin.pages import page_url


@finder
def _rules(names: Sequence[str], workspaces: Sequence[str]) -> Iterator[Dependent]:
    for rule in Rule.objects.filter(workspace__in=workspaces, channel="email").order_by("name"):
        written = entries(rule.recipients)
        # A template may choose among names that it spells out.
        written += [part for one in written if "{" in one for part in re.split(r"""[{}"',]""", one)]
        if found := among(written, names):
            yield Dependent(f"The rule “{rule}” in {rule.workspace_id} sends to {found}.", page_url(rule))
