"""Users and groups, drawn like the rest of the admin."""

from django.contrib import admin
from django.contrib.auth import admin as stock
from django.contrib.auth.models import Group, User
from django_celery_beat import models as beat
from unfold import forms
from unfold.admin import ModelAdmin, TabularInline

from recovery.models import Membership

admin.site.unregister([User, Group])
# Schedules are deadlines, so beat has nothing for a user to add.
admin.site.unregister(
    [beat.PeriodicTask, beat.ClockedSchedule, beat.CrontabSchedule, beat.IntervalSchedule, beat.SolarSchedule]
)


class Memberships(TabularInline):
    model = Membership
    extra = 0


@admin.register(User)
class UserAdmin(stock.UserAdmin, ModelAdmin):  # type: ignore[type-arg, misc]
    form = forms.UserChangeForm
    add_form = forms.UserCreationForm
    change_password_form = forms.AdminPasswordChangeForm
    inlines = [Memberships]


@admin.register(Group)
class GroupAdmin(stock.GroupAdmin, ModelAdmin):  # type: ignore[misc]
    pass
