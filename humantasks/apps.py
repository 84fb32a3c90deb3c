from django.apps import AppConfig


class HumanTasksConfig(AppConfig):
    name = "humantasks"
    verbose_name = "Human tasks"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # Importing a module declares its flows, receivers, metrics and kinds of wait and deadline.
        import humantasks.agents.admin
        import humantasks.agents.flows
        import humantasks.flows
        import humantasks.pages.teams
        import humantasks.tasks.metrics
        import humantasks.tasks.standalone
        import humantasks.visibility  # noqa: F401
        from humantasks.access.links import keep_secrets_out_of_logs

        keep_secrets_out_of_logs()
