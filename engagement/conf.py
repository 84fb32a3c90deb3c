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
    # Each takes a file descriptor, and a process is often allowed 1,024.
    sends_per_worker: int = Field(750, ge=1)
    webhook_burst: int | None = Field(None, ge=0)
    slack_token: str = Field("", repr=False)
    slack_api_url: HttpUrl = HttpUrl("https://slack.com/api/")

    @property
    def burst(self) -> int:
        """BIDE_WEBHOOK_BURST. It defaults to 0 where BIDE_SENDS_PER_SERVER is set, so that limit holds."""
        if self.webhook_burst is not None:
            return self.webhook_burst
        return 0 if "sends_per_server" in self.model_fields_set else 200

    @property
    def retry(self) -> Retry:
        return Retry(self.send_attempts, self.send_backoff, self.send_backoff_cap)


def conf() -> NotificationSettings:
    return NotificationSettings.get()
