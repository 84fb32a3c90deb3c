import io
import os

from django.core.asgi import get_asgi_application
from django.core.management import call_command

from config import pooling
from config.mcp_endpoint import WithMcp

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
os.environ["BIDE_PROCESS"] = "web"

pooling.mend()
application = WithMcp(get_asgi_application())
call_command("check", stdout=io.StringIO())
