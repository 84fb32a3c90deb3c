from datetime import timedelta

from pydantic import Field

from recovery.base.conf import Names, Settings
from recovery.base.durations import Span


class AgentSettings(Settings):
    tool_approvers: Names = Field(["group:approvers"], min_length=1)
    redeem_within: Span = timedelta(days=7)
    report_within: Span = timedelta(minutes=5)
