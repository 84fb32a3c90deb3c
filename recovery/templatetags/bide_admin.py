from datetime import datetime
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html

register = template.Library()


@register.filter
def cell(value: Any) -> Any:
    if isinstance(value, datetime):
        shown = timezone.localtime(value).strftime("%Y-%m-%d %H:%M:%S %Z")
        return format_html('<time datetime="{}">{}</time>', value.isoformat(timespec="milliseconds"), shown)
    return "" if value is None else value
