"""Users and groups, drawn like the rest of the admin."""

from allauth.account.models import EmailAddress
from allauth.socialaccount.models import SocialAccount, SocialApp, SocialToken
from django.contrib import admin
from django.contrib.auth import admin as stock
from django.contrib.auth.models import Group, User
from django.forms import ModelForm, ValidationError
from django_celery_beat import models as beat
from unfold import forms
from unfold.admin import TabularInline

from config.auth.oidc import PROVIDER
from recovery.admin.screen import ScreenAdmin
from recovery.models import Membership

admin.site.unregister([User, Group])
# Schedules are deadlines, so beat has nothing for a user to add.
admin.site.unregister(
    [beat.PeriodicTask, beat.ClockedSchedule, beat.CrontabSchedule, beat.IntervalSchedule, beat.SolarSchedule]
)
# The provider comes from the environment, and a user's identity there is on the user's page.
admin.site.unregister([EmailAddress, SocialAccount, SocialApp, SocialToken])


class _IdentityForm(ModelForm):  # type: ignore[type-arg]
    def clean_uid(self) -> str:
        self.instance.provider, subject = PROVIDER, str(self.cleaned_data["uid"])
        if SocialAccount.objects.filter(uid=subject).exclude(pk=self.instance.pk).exists():
            raise ValidationError("Another user has this subject.")
        return subject


class Identities(TabularInline):
    model = SocialAccount
    form = _IdentityForm
    fields = ["uid"]
    extra = 0
    verbose_name = "single sign-on subject"
    verbose_name_plural = "single sign-on subjects"


class Memberships(TabularInline):
    model = Membership
    extra = 0


@admin.register(User)
class UserAdmin(stock.UserAdmin, ScreenAdmin):  # type: ignore[type-arg, misc]
    form = forms.UserChangeForm
    add_form = forms.UserCreationForm
    change_password_form = forms.AdminPasswordChangeForm
    inlines = [Memberships, Identities]


@admin.register(Group)
class GroupAdmin(stock.GroupAdmin, ScreenAdmin):  # type: ignore[misc]
    pass
