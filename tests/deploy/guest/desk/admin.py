from django.conf import settings
from django.contrib import admin
from django.contrib.admin.forms import AdminAuthenticationForm
from django.contrib.auth.models import Group, User


class CodeForm(AdminAuthenticationForm):
    """Stands for a form that also asks for a one-time code."""


class TwoFactorSite(admin.AdminSite):
    login_form = CodeForm

    def has_permission(self, request):
        return super().has_permission(request) and request.session.get("verified", False)


class People(admin.ModelAdmin):
    fields = ["username", "is_active", "date_joined"]
    readonly_fields = ["is_active", "date_joined"]
    list_display = ["username", "is_active"]
    list_filter = ["is_active"]


if settings.KIND in ("custom", "two-factor"):
    site = (admin.AdminSite if settings.KIND == "custom" else TwoFactorSite)("desk")
    site.register(Group)
else:
    import django.contrib.auth.admin  # noqa: F401

    site = admin.site
    site.unregister(User)
site.register(User, People)
