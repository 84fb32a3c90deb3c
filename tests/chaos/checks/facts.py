"""The evidence, indexed."""

import json
from collections import defaultdict

from tests.chaos.provider import label_of
from tests.chaos.timings import LEASE, SKEW


def grouped(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def pid_of(segment):
    return int(segment.worker.rpartition(":")[2])


class Facts:
    def __init__(self, evidence):
        vars(self).update(vars(evidence))
        self.run = {run.id: run for run in self.runs}
        self.run_of = {run.key: run for run in self.runs if run.key}
        self.child_of = {run.parent_call_id: run for run in self.runs if run.parent_call_id}
        self.call = {call.id: call for call in self.calls}
        self.calls_of = grouped(self.calls, lambda call: call.run_id)
        self.segments_of = grouped(sorted(self.segments, key=self.started), lambda one: one.run_id)
        self.task_of = {task.run_id: task for task in self.tasks}
        self.open_actions = {action.subject: action for action in self.actions if action.state == "open"}
        self.notes_on = grouped(self.notes, lambda note: note.subject)
        self.answered_to = grouped(self.answered, lambda one: (one.job, one.what))
        self.asked_of_provider = grouped(self.provider, lambda entry: (entry.job, entry.label))
        by_worker = grouped(self.segments, pid_of)
        self._skewed = [
            (min(one.started_at for one in by_worker[pid]), max(one.ended_at for one in by_worker[pid]))
            for pid, skew in self.skews.items()
            if skew and by_worker[pid]
        ]

    def started(self, segment):
        """By the true clock."""
        return segment.started_at - self.skews.get(pid_of(segment), 0)

    def was_decided(self, job, resolution):
        return sum(one.resolution == resolution for one in self.decisions if one.job == job)

    def doubt(self, at):
        """How far off a time may be that some worker wrote about then."""
        return SKEW * any(began - LEASE <= at <= ended + LEASE for began, ended in self._skewed)

    def job_of(self, run):
        """A child belongs to its parent's job."""
        return json.loads(run.input)["job"]

    def result(self, run):
        return json.loads(run.result) or {}

    def requests_for(self, effect):
        """What the provider has of an effect and its check, by whatever name the effect had."""
        run = self.run[effect.run_id]
        return self.asked_of_provider[self.job_of(run), label_of(effect.name, json.loads(run.input))]

    def faults_between(self, began, ended, *kinds, pids=None):
        """Those whose names start so. Given `pids`, one that was aimed counts only if it hit one of them."""
        cuts = [cut for cut in self.cuts if "cut" in kinds and began <= cut.at <= ended]
        return cuts + [
            fault
            for fault in self.struck
            if fault.kind.startswith(kinds)
            and fault.began <= ended
            and fault.ended >= began
            and (pids is None or not fault.pids or set(fault.pids) & set(pids))
        ]
