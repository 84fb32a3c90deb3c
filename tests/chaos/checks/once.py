import json
from collections import Counter

from tests.chaos.checks.facts import grouped
from tests.support.teams import CHUNK

_CUT_SHORT = "the range does not fit the body"  # what Teams says of a chunk whose sender was killed


def nothing_happened_twice(facts):
    """No effect, card or file happened twice."""
    yield from _effects(facts)
    recorded = {
        json.loads(c.result) for c in facts.calls if (c.kind, c.state) == ("transaction", "succeeded")
    }
    yield from (f"{row} lacks its record, or its row" for row in recorded ^ set(facts.booked))
    cards = [card for card in facts.cards if card[0] in ("consent", "file_info", "card")]
    for what, seen in {"card": cards, "mail": facts.mails}.items():
        yield from (
            f"the {what} {one} came {times} times" for one, times in Counter(seen).items() if times > 1
        )
    yield from _launches(facts)
    for run_id, events in grouped(facts.streamed, lambda event: event.run_id).items():
        run, items = facts.run[run_id], [json.loads(event.data) for event in events]
        if run.status == "succeeded" and items != facts.result(run)["booked"]:
            yield f"{facts.job_of(run)}: its stream has {len(items)} events, which are not what it booked"
    for job, posts in grouped(set(facts.webhooks), lambda post: post[0]).items():
        if len(posts) > 1:  # a webhook may be repeated, but only under its one id
            yield f"{job}: its webhook came under {len(posts)} ids"
    yield from (f"Teams refused a call: {rule}" for rule in facts.refused_by_teams if rule != _CUT_SHORT)
    yield from _files(facts)


def _launches(facts):
    """A command starts again only from a checkpoint after its runner was killed, or for the operator."""
    killed = [fault.seen.get("runner of") for fault in facts.struck]
    for job, times in Counter(facts.launched).items():
        resumed = job in killed and json.loads(facts.run_of[job].input)["checkpoint"]
        if times > 1 + resumed + facts.was_decided(job, "restart"):
            yield f"the launch {job} came {times} times"


def _effects(facts):
    for (job, label), entries in facts.asked_of_provider.items():
        made = [entry for entry in entries if entry.what in ("pay", "charge") and entry.receipt]
        # A request that lands after its check said no is the documented limit of `check=`.
        denied = [entry for entry in entries if entry.what == "find" and not entry.receipt]
        if len(made) > 1 + len(denied):
            yield f"{job}: the effect {label} happened {len(made)} times"
    for effect in facts.calls:
        if effect.kind == "effect":
            job = facts.job_of(facts.run[effect.run_id])
            made = {entry.receipt for entry in facts.requests_for(effect)} - {None}
            known = json.loads(effect.result) in made if effect.state == "succeeded" else not made
            if not known and effect.state != "unknown":
                yield f"{job}: {effect.name} is {effect.state}, with {made}"
    paid = grouped(
        (one for one in facts.provider if one.what != "quote" and one.receipt), lambda one: one.job
    )
    for job, run in facts.run_of.items():
        labels = {entry.label for entry in paid[job]}
        if run.status == "succeeded" and len(facts.result(run).get("paid", [])) != len(labels):
            yield f"{job}: it paid {sorted(labels)}, and returned {run.result}"


def _files(facts):
    held = grouped(facts.files, lambda file: file[0])
    for job, run in facts.run_of.items():
        if facts.result(run).get("file") == "delivered":
            whole = job.encode() + b"." * CHUNK * (json.loads(run.input)["chunks"] - 1)
            if held[job] != [(job, whole)] or ("file_info", job) not in facts.cards:
                yield f"{job}: it is delivered, but Teams does not hold it once and whole, with its card"
