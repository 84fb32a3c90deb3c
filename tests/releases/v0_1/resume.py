"""What must become of each run that the first release parked. It uses only public names and routes."""

from datetime import UTC, datetime
from decimal import Decimal

import bide
from bide.testing import Started
from tests.releases.v0_1 import values
from tests.support.ledger import eventually
from tests.support.teams import Member, Received

YES = {"outcome": "approved"}
BOOKING = "Booking(centre='Marketing', amount=Decimal('399.90'), on=datetime.date(2026, 4, 1))"
FILLED, READ = {"po": "PO-7", "amount": "12.50"}, "{'po': 'PO-7', 'amount': Decimal('12.50')}"


def same(got, expected):
    assert got == expected, f"{got!r} is not {expected!r}"


def after_signal(world, name, correlation=None, payload="go"):
    world.flows.signal(correlation or name, payload)
    return world.run(name).result


def complete(world, name, by="ann", **body):
    """As a person would, who first looks at the task."""
    path = f"/human-tasks/{world.run(name).task.id}"
    seen = {key: value for key, value in world.api("GET", path, by=by).items() if key == "plan_hash"}
    world.api("POST", f"{path}/complete", YES | seen | body, by)
    world.flows.settle()
    return world.run(name).result


def released(world, trip):
    return [entry.split()[-2] for entry in world.ledger.entries if entry.startswith(f"release {trip} ")]


def check_what_the_workers_had_not_got_to(world):
    world.flows.settle()
    same(world.run("queued").result, Decimal("1.5"))
    same(world.run("ask not played").result, ["approved", ["ann"], BOOKING])
    same(after_signal(world, "race not played", "after race not played"), ["rejected", "go"])
    same(len(world.mail("Still in the outbox")), 1)


def check_launches(world):
    # On a slow machine the one that had exited has been visited by now, and its folder removed.
    begun = world.run("launch not begun").row.launches.get()
    eventually((world.folder / "launches" / str(begun.id) / "exit.json").exists)
    world.flows.advance("16s")
    for label in ("exited", "not begun"):
        same(world.run(f"launch {label}").result, [3, f"{label}\n", "ff"])


def check_a_timer(world):
    same(world.run("timer").status, "waiting")
    yield
    same(world.run("timer").result, ["2026-03-02", 2, "paid after the timer"])


def check_signals(world):
    same(after_signal(world, "signal", "waiting", {"n": 0}), {"n": 0})
    same(after_signal(world, "timed out before", "after the timeout"), ["timed out", "go"])
    same(world.flows.start("listener", {"correlation": "no run yet"}).result, "kept")
    same(bide.signal("early", {"n": 1}, idempotency_key="bank-1").duplicate, True)
    yield
    same(world.run("buffered").result, {"n": 1})
    same(world.run("signal timeout").result, "timed out")


def check_a_key_still_names_its_run(world):
    same(bide.start("timer", key="timer").id, world.run("timer").id)


def check_callbacks(world):
    same(world.visitor.post(world.notes["callback"], {"n": 1}, "application/json").status_code, 200)
    yield
    same([world.run(name).result for name in ("callback", "early callback")], [{"n": 1}, {"n": 2}])


def check_asks(world):
    for case in ("plain", "details"):
        same(complete(world, f"ask {case}"), ["approved", ["ann"], "{}"])
    same(complete(world, "ask quorum", by="bob"), ["approved", ["ann", "bob"], "{}"])


def check_forms(world):
    same(complete(world, "ask schema", values=FILLED), ["approved", ["ann"], READ])
    draft = world.api("GET", f"/human-tasks/{world.run('ask model').task.id}/draft", by="ann")
    same(complete(world, "ask model", values=draft["values"]), ["approved", ["ann"], BOOKING])
    same(after_signal(world, "ask played", "after the answer"), ["approved", ["ann"], BOOKING])


def check_reminders_escalations_and_timeouts(world):
    yield
    told = sorted(address for mail in world.mail("Approve nudged?") for address in mail.to)
    same(told, ["ann@example.com", "bob@example.com", "cfo@example.com"])
    same(
        [world.run(f"ask {case}").result[0] for case in ("nudged", "working hours")], ["rejected", "expired"]
    )


def check_resume_links(world):
    for link in world.notes["links"].values():
        same([world.visitor.get(link).status_code, world.visitor.post(link, YES).status_code], [200, 200])
    world.flows.settle()
    same(world.run("ask outsider").result, ["approved", ["auditor@example.com"], "{}"])
    same(world.run("ask international").result[0], "approved")


def check_an_ask_with_no_task(world):
    [wait] = world.api("GET", f"/runs/{world.run('ask no task').id}")["waits"]
    world.api("POST", f"/waits/{wait['id']}/resolve", YES | {"values": FILLED}, "ann")
    world.flows.settle()
    same(world.run("ask no task").result, ["approved", ["ann"], READ])


def check_a_standalone_task(world):
    task = world.api("POST", "/human-tasks", world.notes["standalone"]["request"])
    same(task["id"], world.notes["standalone"]["id"])
    world.api("POST", f"/human-tasks/{task['id']}/complete", YES | {"values": FILLED}, "ann")
    world.flows.settle()
    run = world.api("GET", f"/runs/{task['run_id']}")
    same([run["status"], run["result"]["values"]], ["succeeded", FILLED])


def check_a_tool(world):
    same(complete(world, "tool"), "refunded 100.50")


def check_a_tool_with_secrets(world):
    same(complete(world, "secret tool"), ["opened front", "opened back"])


def check_an_agent(world):
    same(complete(world, "agent"), "refunded 7.50")


def check_backoff(world):
    yield
    same([world.run(f"{what} in backoff").result for what in ("step", "effect")], ["fetched", "applied"])


def check_unknown_effects(world):
    world.flows.resolve(world.run("happened"), "happened", "10.5")
    world.flows.resolve(world.run("not_happened"), "not_happened")
    same([world.run(name).result for name in ("happened", "not_happened")], [Decimal("11.5"), Decimal(3)])


def check_effects_with_a_check(world):
    same(after_signal(world, "checked"), ["found checked", "go"])
    yield
    same(after_signal(world, "killed"), ["found killed", "go"])


def check_caught_errors(world):
    for kind in ("builtin", "os", "custom", "pydantic", "group", "effect"):
        same(after_signal(world, f"caught {kind}"), [True, "go"])


def check_a_caught_refusal(world):
    same(after_signal(world, "refused"), [True, "go"])


def check_retry(world):
    world.api("POST", f"/runs/{world.run('failed').id}/retry")
    world.flows.settle()
    same(world.run("failed").result, ["paid before the failure", "mended", "paid after the failure"])


def check_fork(world):
    path = f"/runs/{world.run('finished').id}"
    [call] = [call for call in world.api("GET", f"{path}/calls")["items"] if call["count"] == 2]
    fork = world.api("POST", f"{path}/fork", {"call": call["id"], "effects": "reuse"})
    world.flows.settle()
    same(
        [world.run("finished").result, Started(fork["id"]).result],
        [["kept", "made again", "booked once"]] * 2,
    )


def check_gather(world):
    world.flows.approve(world.run("gather").task)
    world.flows.signal("left", "L")
    yield
    same(world.run("gather").result, [["L", "paid left"], ["middle", "M", "paid middle"], ["approved", None]])


def check_races(world):
    world.flows.approve(world.run("race open").task)
    same(after_signal(world, "race open", "after race open"), ["approved", "go"])
    same(after_signal(world, "race decided", "after race decided"), ["signalled", "go"])
    yield
    same(after_signal(world, "race timer", "after race timer"), ["slept", "go"])


def check_a_child_and_a_grandchild(world):
    down, up = [f"paid first at depth {n}" for n in (0, 1, 2)], [f"paid last at depth {n}" for n in (2, 1, 0)]
    same(after_signal(world, "family", "grandchild"), [*down, "go", *up])


def check_finished_children_and_what_a_flow_started(world):
    first, started, last = world.run("parent").result
    world.flows.signal("started by a flow", "go")
    same([first, Started(started).result, last], ["1.5", "go", "1.5"])


def check_start_over(world):
    for number in (4, 0):
        world.flows.signal("add", number)
    same(world.run("chain").result, 7)


def check_patched(world):
    same([after_signal(world, name, f"evolving {name}") for name in ("unpatched", "patched")], ["old", "new"])


def check_compensations_run_last_first(world):
    world.flows.signal("more extended")
    for name in ("booked", "extended"):
        world.flows.cancel(world.run(name))
    same(released(world, "booked"), ["car", "hotel", "flight"])
    same(released(world, "extended"), ["dinner", "car", "hotel", "flight"])


def check_a_compensation_under_way(world):
    [run] = world.api("GET", "/runs", {"flow": "bide.compensation", "status": "blocked"})["items"]
    world.flows.resolve(Started(run["id"]), "not_happened")
    same([Started(run["id"]).status, released(world, "half undone")], ["succeeded", ["hotel", "flight"]])


def check_a_limit(world):
    world.flows.signal("limited held", "second")
    same(world.run("held").status, "queued")
    same([after_signal(world, "holder", "limited holder"), world.run("held").result], ["go", "second"])


def check_a_schedule(world):
    yield
    times = [datetime(2026, 3, day, 22, 30, tzinfo=UTC).timestamp() for day in (2, 3, 4)]
    reports = [entry for entry in world.ledger.entries if entry.startswith("note report")]
    same(reports, [f"note report at {time:.0f}" for time in times])


def check_values(world):
    for name in values.SAMPLES:
        world.flows.signal(f"keeping {name}")
    runs = {name: world.run(f"value {name}") for name in values.SAMPLES}
    ended = {name: run.result if run.status == "succeeded" else run.reason for name, run in runs.items()}
    same({name: ending for name, ending in ended.items() if ending != "kept"}, {})


def check_the_order_of_a_set(world):
    same(after_signal(world, "set order", "iterated"), [f"number {number}" for number in (1, 100, 33, 8)])


def check_typed_input(world):
    same(after_signal(world, "typed"), values.WHOLE["model"][1])


def check_notifications(world):
    same(after_signal(world, "notify", "notified"), None)
    yield
    same([len(world.mail(f"Sent {when}")) for when in ("before", "later", "abroad")], [0, 1, 1])
    assert "The code is 1234." in world.mail("Sent later")[0].body


def check_suppressions(world):
    for address in [*world.notes["suppressed"], "gone@xn--bcher-kva.example"]:
        same(len(world.api("GET", "/engagement/suppressions", {"address": address})["items"]), 1)
        bide.notify(address, "Suppressed?")
    bide.notify("here@example.com", "Suppressed?")
    world.flows.settle()
    same([mail.to for mail in world.mail("Suppressed?")], [["here@example.com"]])


def check_a_transfer(world):
    teams, noted = world.teams, world.notes["teams"]
    member, card = Member(**noted["member"]), Received(**noted["card"])
    teams.members[member.chat] = member
    teams.received.append(card)
    headers = {"Authorization": teams.bearer()}
    clicked = world.visitor.post("/teams/messages", teams.click(card), "application/json", headers=headers)
    same(clicked.status_code, 200)
    world.flows.settle()
    same([world.run("transfer").result, teams.file("q3.pdf")], ["delivered", b"figures\xff"])
    same([teams.counts(), teams.violations], [(1, 1, 1), []])


def check_a_repository_wait(world):
    world.commit("Nothing yet.")
    revision = world.commit("Thirty holidays.")
    world.api("POST", f"/repos/{world.notes['repository']}/sync")
    world.flows.settle()
    same(world.run("index").result, [revision, ["handbook.md"]])
    world.api(
        "PATCH", f"/repos/{world.notes['repository']}", {"enabled": False}
    )  # or it syncs for three days
