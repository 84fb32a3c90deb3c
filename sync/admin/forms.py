from typing import Any

from django import forms

from recovery.admin.dependents import CONFIRMED
from recovery.models import DEFAULT_WORKSPACE
from sync.index.search import MAX_QUERY
from sync.models import IndexWait, Repository
from sync.repositories import may_be_token

_SECRET = {"rows": 2, "autocomplete": "off", "spellcheck": "false"}


class WriteOnly(forms.Textarea):
    def format_value(self, value: Any) -> None:
        return None


class RepositoryForm(forms.Form):
    name = forms.CharField()
    url = forms.CharField(label="URL", help_text="https://host/path, git@host:path or an allowed local path.")
    branch = forms.CharField(required=False, help_text="Empty follows the default branch.")
    username = forms.CharField(required=False, help_text="For HTTPS, where a token alone is not enough.")
    credential = forms.CharField(
        required=False,
        widget=WriteOnly(_SECRET),
        help_text="A token, or an SSH private key. It is encrypted.",
    )
    credential_ref = forms.CharField(
        label="Credential reference",
        required=False,
        help_text="Instead: the name of a file in the workspace's folder of BIDE_SYNC_CREDENTIALS.",
    )
    host_key = forms.CharField(
        label="SSH host key",
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text="Empty trusts the first key that the server shows, and keeps it.",
    )


class AddRepositoryForm(RepositoryForm):
    def __init__(self, data: Any, workspaces: list[str]) -> None:
        super().__init__(data, initial={"workspace": DEFAULT_WORKSPACE})
        self.fields["workspace"] = forms.ChoiceField(choices=[(name, name) for name in workspaces])


class ChangeForm(RepositoryForm):
    forget_credential = forms.BooleanField(required=False, label="Forget the stored credential")
    webhook_secret = forms.CharField(required=False, widget=WriteOnly(_SECRET), label="New webhook secret")

    def __init__(self, data: Any, repository: Repository) -> None:
        shown = ("name", "url", "branch", "username", "credential_ref", "host_key")
        super().__init__(data, initial={name: getattr(repository, name) for name in shown})
        if may_be_token(repository):
            self.initial["username"] = "(hidden)"
        self.fields["name"].help_text = "Flows and searches find it by this name, and fail on an old one."
        renames = self.is_bound and data.get("name", "").strip() != repository.name
        if renames and IndexWait.objects.filter(repository=repository, released=False).exists():
            self.fields[CONFIRMED] = forms.BooleanField(
                label="Rename it all the same",
                error_messages={
                    "required": f"The runs above know it as {repository.name}. Confirm the new name."
                },
            )

    def clean(self) -> dict[str, Any]:
        """Keep only the fields that were edited."""
        edited = {name: value for name, value in self.cleaned_data.items() if name in self.changed_data}
        edited.pop(CONFIRMED, None)
        return {"credential": ""} | edited if edited.pop("forget_credential", False) else edited


class SearchForm(forms.Form):
    q = forms.CharField(
        label="Words, an identifier or a question",
        max_length=MAX_QUERY,
        help_text='"Quotes" make a phrase. snake_case and camelCase find each other.',
    )
    repo = forms.CharField(label="Repository", required=False, help_text="Empty searches them all.")

    def __init__(self, data: Any, workspaces: list[str]) -> None:
        super().__init__(data, label_suffix="")
        if len(workspaces) > 1:
            self.fields["workspace"] = forms.ChoiceField(
                choices=[(name, name) for name in workspaces], required=False
            )
