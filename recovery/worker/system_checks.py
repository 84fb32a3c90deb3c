"""Django system checks for the Celery app that Bide is installed in."""

from typing import Any

from celery import Celery
from django.core.checks import CheckMessage, Error, Warning, register

from recovery.base import compat
from recovery.base.conf import conf
from recovery.base.links import is_own_service
from recovery.base.redis_client import redis_state
from recovery.runs.definitions import startable

SECOND_APP = (
    "Give Bide a Celery app of its own on Redis: in place of `bide.install(app)`, write "
    '`bide_app = bide.celery_app("redis://…")`, and run `celery -A MODULE:bide_app worker` beside your '
    "workers. Your own app and broker stay as they are."
)


@register("bide")
def check_celery(**_: Any) -> list[CheckMessage]:
    app = redis_state.app
    if app is None:
        return [
            Warning(
                "`bide.install` has not been called in this process, so no worker may be running flows.",
                hint="Call `bide.install(app)` after your Celery app has its configuration, and import that "
                "module in your project's __init__.py.",
                id="bide.W030",
            )
        ]
    return [*_broker(app), *_settings(app), *_captured_tasks(app)]


@register("bide")
def check_flows_are_loaded(**_: Any) -> list[CheckMessage]:
    if conf().flows or startable() or is_own_service():
        return []
    text = "BIDE_FLOWS is not set, so workers know no flow, and a run that you start will block."
    return [Warning(text, hint='List the modules that define flows, as in ["shop.flows"].', id="bide.W038")]


def other_broker(app: "Celery[Any]") -> str:
    """The kind of the app's broker, or nothing if it is Redis. It does not connect."""
    for connect in (app.connection_for_read, app.connection_for_write):
        try:
            connection = connect()
            if connection.get_transport_cls().driver_type != "redis":
                return str(connection.transport_cls)
        except (ImportError, KeyError):  # Redis's transport is always there
            return "another transport"
    return ""


def _broker(app: "Celery[Any]") -> list[CheckMessage]:
    if not (kind := other_broker(app)):
        return []
    text = f"Bide needs Redis as its Celery app's broker (redis://, rediss:// or sentinel://), not {kind}."
    # A project's test settings often have one of these, and `bide.testing` needs no broker.
    if kind == "memory" or app.conf.task_always_eager:
        return [Warning(f"{text} Only bide.testing can run flows.", hint=SECOND_APP, id="bide.W031")]
    return [Error(text, hint=SECOND_APP, id="bide.E031")]


def _settings(app: "Celery[Any]") -> list[CheckMessage]:
    found: list[CheckMessage] = []
    if app.conf.task_always_eager:
        text = "Celery's task_always_eager does not apply to Bide: a run waits until a worker takes it."
        found.append(Warning(text, hint="Start a worker, or in tests use bide.testing.", id="bide.W032"))
    if app.conf.worker_eta_task_limit:
        text = "A worker that has reached Celery's worker_eta_task_limit takes no task, so runs would stall."
        found.append(Warning(text, hint=f"Unset it, or: {SECOND_APP}", id="bide.W033"))
    timeout = app.conf.broker_transport_options.get("visibility_timeout")
    if isinstance(timeout, int | float) and timeout <= conf().eta_horizon.total_seconds():
        text = (
            f"Redis's visibility_timeout of {timeout:g} s is within BIDE_ETA_HORIZON, so the messages of "
            "timers are delivered several times. Each timer still fires once."
        )
        found.append(Warning(text, hint=f"Set BIDE_ETA_HORIZON below {timeout:g} s.", id="bide.W034"))
    return found


def _captured_tasks(app: "Celery[Any]") -> list[CheckMessage]:
    """A second app that is made as the first was takes its place, and with it every `shared_task`."""
    if not (other := compat.displaced_app(app)):
        return []
    text = (
        f"The Celery app {app.main!r}, which Bide is installed in, has replaced {other.main!r} as the "
        "current app, so every shared_task is sent to its broker."
    )
    hint = "If it is for Bide alone, make it with `bide.celery_app(redis_url)`."
    return [Warning(text, hint=hint, id="bide.W035")]
