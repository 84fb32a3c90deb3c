"""The admin site of Bide's own service, where it is Django's default site."""

from recovery.admin_site import site


class SignInForm(site.SignInForm):
    no_role = "The admin needs the Admin role in a workspace. Your tasks are at /inbox/."


class Site(site.RoleSite):
    login_form = SignInForm
