from datetime import datetime

from django import template
from django.utils import dateformat, timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

register = template.Library()


@register.filter
def when(moment: datetime) -> SafeString:
    """Render a <time> element, which the page's script localises to the reader's zone and language."""
    text = dateformat.format(timezone.localtime(moment), "j M Y, H:i T")
    return format_html('<time datetime="{}">{}</time>', moment.isoformat(timespec="seconds"), text)


@register.filter
def markdown(text: str) -> SafeString:
    """Render Markdown, with raw HTML as text and no images, which would tell a host who is reading."""
    import nh3
    from markdown_it import MarkdownIt

    html = MarkdownIt("js-default").disable("image").render(text)
    return mark_safe(nh3.clean(html, url_schemes={"http", "https", "mailto"}))
