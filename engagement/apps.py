from django.apps import AppConfig


class EngagementConfig(AppConfig):
    name = "engagement"
    verbose_name = "Notifications"
    default_auto_field = "django.db.models.BigAutoField"
