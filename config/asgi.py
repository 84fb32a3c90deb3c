import io
import os

from django.core.management import call_command

from config import connection_pool
from config.asgi_handler import django_application
from config.mcp.endpoint import WithMcp
from recovery.api.body_limits import BodyLimits
from recovery.api.long_polls import LongPolls

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
os.environ["BIDE_PROCESS"] = "web"

connection_pool.install_check()
application = WithMcp(LongPolls(BodyLimits(django_application())))
call_command("check", stdout=io.StringIO())
