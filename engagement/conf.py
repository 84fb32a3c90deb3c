from datetime import timedelta

from pydantic import Field, HttpUrl

from recovery.base.conf import Settings
from recovery.base.durations import Span
from recovery.base.retry import Retry


class NotificationSettings(Settings):
    send_attempts: int = Field(20, ge=1)
    send_backoff: Span = Field(timedelta(seconds=10), gt=timedelta(0))
    send_backoff_cap: Span = Field(timedelta(hours=1), gt=timedelta(0))
    send_timeout: Span = Field(timedelta(seconds=30), gt=timedelta(0))
    sends_per_server: int = Field(4, ge=1)
    sends_per_recipient: int = Field(1, ge=1)
    slack_token: str = Field("", repr=False)
    slack_api_url: HttpUrl = HttpUrl("https://slack.com/api/")

    @property
    def retry(self) -> Retry:
        return Retry(self.send_attempts, self.send_backoff, self.send_backoff_cap)


def conf() -> NotificationSettings:
    return NotificationSettings.get()
