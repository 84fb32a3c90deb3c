"""What `bide up` does when the user's code changes. Each test is one story, since a start takes seconds."""

import os
import signal
from contextlib import suppress

import httpx
import psutil
import pytest

from bide._local.processes import is_alive
from recovery.models import RecoveryAction, Schedule
from tests.support.ledger import eventually
from tests.support.up import Up

pytestmark = pytest.mark.slow

SHOP = """
import pathlib
import bide
from lib import prices

@bide.step
def price():
    pathlib.Path("written.json").write_text("{}")
    return prices.PRICE

@bide.flow
def quote():
    return price()
"""

PAYING = """
import bide
from tests.support.ledger import ledger

@bide.effect
def pay():
    ledger.hold("paying")
    return "paid by VERSION"

@bide.step
def receipt():
    return "receipt by VERSION"

@bide.flow
def order():
    return [pay(), receipt()]

@bide.flow
def version():
    return "VERSION"

@bide.step
def first(argument):
    return argument

@bide.flow
def parked():
    first(ARGUMENT)
    return bide.receive("go")
"""


def paying(version, argument="1"):
    return PAYING.replace("VERSION", version).replace("ARGUMENT", argument)


@pytest.fixture
def up(cluster, tmp_path):
    with Up(tmp_path / "project", cluster, BIDE_DEPLOY_GRACE="1s") as running:
        yield running


def test_saves_are_loaded_and_errors_are_survived(up):
    up.environment["BIDE_FLOWS"] = "shop"
    up.environment["PYTHONPATH"] += f":{up.folder}/site-packages"
    up.save("site-packages/other.py", "")
    up.save("shop.py", SHOP)
    up.start("--reload")
    assert 'shop.py", line 4' in up.says("No flow is running")
    assert up.api.get("/runs").is_success
    up.save("lib/prices.py", "PRICE = 1")
    up.says("Reloaded")
    assert up.result("quote") == 1

    prices = up.folder / "lib/prices.py"
    first = prices.stat()
    prices.write_text("PRICE = 2")
    os.utime(prices, ns=(first.st_atime_ns, first.st_mtime_ns))  # as its .pyc remembers it
    assert "lib/prices.py changed" in up.says("Reloaded")
    assert up.result("quote") == 2

    up.save("twin.py", "import bide\n@bide.flow\ndef quote(): pass")
    for source, expected in [
        ("PRICE = 3\ndef broken(:", 'prices.py", line 2'),
        ("import no_such_library", "No module named 'no_such_library'"),
        ("import twin", "both have a flow named quote"),
        ("import sys\nsys.exit(0)", 'prices.py", line 2'),
        ("import os\nos._exit(1)", "The process ended"),
        (None, "cannot import name 'prices'"),
    ]:
        up.save("lib/prices.py", source) if source else prices.unlink()
        assert up.says("The last code that loaded is still running").count(expected) == 1
        assert up.result("quote") == 2
    assert up.output.count("Your code did not load") == 7

    up.save("lib/prices.py", "import pathlib, time\npathlib.Path('hanging').touch()\ntime.sleep(600)")
    eventually((up.folder / "hanging").exists)
    for price in range(4, 10):
        up.save("lib/prices.py", f"PRICE = {price}")
    eventually(lambda: up.result("quote") == 9)

    up.save("late.py", "PRICE = 10")
    up.save("shop.py", SHOP.replace("return prices.PRICE", "import late; return late.PRICE"))
    eventually(lambda: up.result("quote") == 10)
    up.save("late.py", "PRICE = 11")
    eventually(lambda: up.result("quote") == 11)

    # A library is imported ahead of a save, but not if the code must first set what it reads.
    up.save("site-packages/library.py", "import os\nPRICE = int(os.environ.get('PRICE', 12))")
    up.save("shop.py", SHOP)
    up.save("lib/prices.py", "from library import PRICE")
    eventually(lambda: up.result("quote") == 12)
    up.save("lib/prices.py", "import os\nos.environ['PRICE'] = '13'\nfrom library import PRICE")
    eventually(lambda: up.result("quote") == 13)

    up.process.send_signal(signal.SIGINT)
    up.says("Stopping")
    assert up.process.wait(90) == 0
    eventually(lambda: not up.survivors(), 10)
    assert "written.json" not in up.output


def test_work_in_hand_outlives_reloads(up, ledger):
    up.save("../elsewhere/shop.py", paying("v1"))
    up.start("--reload", "--flows", "../elsewhere/shop.py")
    order, parked = up.begin("order"), up.begin("parked")
    ledger.wait_for("paying")
    up.reaches(parked, "waiting")

    up.save("../elsewhere/shop.py", paying("v2", argument="2"))
    up.says("Reloaded")
    assert {up.result("version") for _ in range(10)} == {"v2"}
    assert up.api.post(
        "/signals", json={"correlation": "go", "idempotency_key": "a", "payload": "on"}
    ).is_success
    up.reaches(parked, "blocked")

    up.save("../elsewhere/shop.py", paying("v3") + "\nbide.schedule(version, every='1d')")
    up.says("Reloaded")
    assert Schedule.objects.filter(flow="version").exists()
    assert up.reaches(parked, "succeeded")["result"] == "on"

    eventually(lambda: "is still finishing its steps" in up.output)
    ledger.release("paying")
    assert up.reaches(order, "succeeded")["result"] == ["paid by v1", "receipt by v3"]
    assert ledger.count("paying") == 1
    assert [action.kind for action in RecoveryAction.objects.all()] == ["code_mismatch"]

    for record in (up.folder / ".bide").glob("worker-[0-9]*.pid"):
        os.kill(up.pid(record.stem), signal.SIGKILL)
    up.says("The worker process stopped")
    assert up.result("version") == "v3"


def test_without_reload_a_change_is_mentioned_and_code_is_never_mixed(up):
    up.save("shop.py", SHOP)
    up.save("lib/prices.py", "PRICE = 1")
    up.start("--flows", "shop")
    up.save("lib/prices.py", "PRICE = (")
    up.says("lib/prices.py changed, but the old code is still running")
    assert up.result("quote") == 1

    old = [psutil.Process(up.pid(name)) for name in ("runs", "web")]
    os.kill(up.pid("io"), signal.SIGKILL)
    up.says("your changed code does not load")
    assert up.result("quote") == 1
    assert up.output.count("the old code is still running") == 1

    up.save("lib/prices.py", "PRICE = 2")
    up.says("All restart")
    eventually(lambda: not any(map(is_alive, old)))

    def answers():
        with suppress(httpx.TransportError):
            return up.api.get("/runs").is_success

    eventually(answers)
    assert up.result("quote") == 2
    assert up.output.count("your changed code does not load") == 1
