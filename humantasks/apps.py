from recovery.base.own_apps import OwnAppConfig


class HumanTasksConfig(OwnAppConfig):
    default = True
    name = "humantasks"
    routes = ("humantasks.routes", "humantasks.agents.routes")
    verbose_name = "Human tasks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # Importing a module declares its flows, receivers, metrics and kinds of wait and deadline.
        import humantasks.agents.admin
        import humantasks.agents.external
        import humantasks.agents.flows
        import humantasks.flows
        import humantasks.notifications.teams
        import humantasks.requests.admin_form
        import humantasks.requests.checks
        import humantasks.requests.notices
        import humantasks.tasks.metrics
        import humantasks.tasks.standalone  # noqa: F401
        from humantasks import visibility
        from humantasks.access.links import keep_secrets_out_of_logs
        from humantasks.pages.teams import answer_click
        from recovery.transfers.teams.activities import INVOKES

        INVOKES["adaptiveCard/action"] = answer_click
        visibility.register()
        keep_secrets_out_of_logs()
