from datetime import datetime
from typing import Any

from django import template
from django.utils.html import format_html

from recovery.base.durations import format_moment

register = template.Library()


@register.filter
def cell(value: Any) -> Any:
    if isinstance(value, datetime):
        shown = format_moment(value)
        return format_html('<time datetime="{}">{}</time>', value.isoformat(timespec="milliseconds"), shown)
    return "" if value is None else value
