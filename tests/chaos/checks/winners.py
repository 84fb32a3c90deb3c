import json

from tests.chaos.checks.facts import grouped, pid_of

_WAIT_OF = {"open": "waiting", "completed": "succeeded", "expired": "expired", "cancelled": "withdrawn"}


def one_winner(facts):
    """Every wait has one winner, and no task contradicts its run."""
    votes = grouped(facts.votes, lambda vote: vote.wait_id)
    for task in facts.tasks:
        run = facts.run[task.run_id]
        yield from (f"{run.key}: {breach}" for breach in _task(facts, task, run, votes[task.wait_id]))
    consumed = grouped(facts.receipts, lambda receipt: receipt.wait_id)
    quotes = {entry.receipt: entry for entry in facts.provider if entry.what == "quote"}
    for call in facts.calls:
        run, won = facts.run[call.run_id], call.state == "succeeded"
        job = facts.job_of(run)
        if call.kind == "signal" and len(consumed[call.id]) != won:
            yield f"{job}: its wait is {call.state}, with {len(consumed[call.id])} signals"
        timed_out = call.state == "expired" or (call.kind == "timer" and won)
        if timed_out and call.settled_at < call.due_at:
            yield f"{job}: its {call.kind} ran out early"
        if won and call.name in ("quote", "screen", "survey"):
            quote = quotes.get(json.loads(call.result))
            if not quote or not _held(facts, run, quote.pid, call.settled_at):
                yield f"{job}: a step was saved by a worker that had lost the run"


def _task(facts, task, run, votes):
    wait, answers = facts.call[task.wait_id], facts.answered_to[run.key, "answer"]
    winners = [answer for answer in answers if answer.status == 200]
    if wait.state != _WAIT_OF[task.status]:
        yield f"its task is {task.status}, and its wait is {wait.state}"
    if not len(winners) == len(votes) == (task.status == "completed"):
        yield f"its task is {task.status}, with {len(votes)} votes and {len(winners)} people told they won"
    truth = {"status": task.status, "outcome": task.outcome or None, "by": task.answered_by or None}
    for answer in answers:
        if answer.status != 200 and answer.reply.get("winner") != truth:
            yield f"{answer.by} was told {answer.reply}, and the winner is {truth}"
    told = facts.result(run).get("told")
    if told and told != [task.outcome or task.status, truth["by"]]:
        yield f"its flow was told {told}, and the winner is {truth}"
    paid = facts.asked_of_provider[run.key, "pay"] + facts.asked_of_provider[run.key, "refund"]
    if paid and task.outcome != "approved":
        yield "it paid with no approval"
    if task.status == "cancelled" and run.status != "cancelled":
        yield f"its task is cancelled, and it is {run.status}"


def _held(facts, run, pid, at):
    """The worker had taken the run by then, and had lost it neither to another nor to a cancel."""
    at -= facts.skews.get(pid, 0)
    begun = [segment for segment in facts.segments_of[run.id] if facts.started(segment) <= at]
    own = [segment for segment in begun if pid_of(segment) == pid]
    if not own or at > (run.finished_at or at) + facts.doubt(at):
        return False
    return own[-1] is begun[-1] or own[-1].closure != "worker-crash"
