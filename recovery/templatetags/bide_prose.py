import re

from django import template
from django.utils.html import conditional_escape
from django.utils.safestring import SafeData, SafeString, mark_safe

register = template.Library()

_CODE = re.compile(r"`([^`\n]+)`")


@register.filter
def prose(text: str) -> SafeString:
    """Draw the backticks of a message, which the API and the shell print as they are, as code."""
    escaped = conditional_escape(text)
    return escaped if isinstance(text, SafeData) else mark_safe(_CODE.sub(r"<code>\1</code>", escaped))
