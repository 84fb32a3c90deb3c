from django import template

register = template.Library()
register.simple_tag(lambda: "HOST-MARK", name="mark")
