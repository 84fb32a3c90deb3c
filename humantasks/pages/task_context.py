"""What a task's page shows to one user, and which buttons it offers them."""

from collections.abc import Iterator
from typing import Any

from django.http import QueryDict
from django.utils.functional import cached_property
from django.utils.translation import gettext as _

from humantasks.access import handovers, permissions
from humantasks.access.names import Named, assignee_names, full_name, person_name
from humantasks.access.permissions import Person
from humantasks.kinds import kind_of
from humantasks.models import Outcome, Task
from humantasks.notifications import notices
from humantasks.outcomes import label_of
from humantasks.pages import history, lost_tasks, picker, rows, task_actions
from humantasks.pages.answer_form import AnswerForm
from humantasks.pages.listing import Listing
from humantasks.tasks import assignment
from humantasks.tasks.lifecycle import ending_of
from recovery.auth.access import User
from recovery.errors import Forbidden
from recovery.models import Role


class TaskPage:
    def __init__(self, task: Task, user: User, listing: Listing) -> None:
        self.task, self.user, self.listing = task, user, listing
        self._row = rows.rows_for([task], listing.theirs)[0]
        self._events = list(task.events.all())
        self._person, self._obstacle = self._standing() if task.is_open else (None, "")

    def people(self) -> Iterator[Named]:
        yield from rows.people_in([self._row, *self.listing.rows])
        yield from history.people_in(self._events)

    def _standing(self) -> tuple[Person | None, str]:
        """As whom the user can answer this open task now, or else why they cannot."""
        task, user = self.task, self.user
        if permissions.key_of(user.pk) in task.voters:
            if task.wait.votes.filter(person=permissions.key_of(user.pk)).exists():
                return None, _("You have answered. This task is waiting for somebody else.")
            return None, _("Somebody has answered for you. This task is waiting for somebody else.")
        try:
            person = permissions.authorised(user, task)
        except Forbidden as error:
            if permissions.is_assignee(user, task) or not permissions.is_eligible(user, task):
                return None, str(error)
            whose = _("This task is for %(to)s, so you cannot answer it.") % {"to": assignee_names(task.to)}
            return None, f"{lost_tasks.how_it_was_lost(task, user)} {whose}".strip()
        if person.on_behalf_of and person.on_behalf_of.key in task.voters:
            name = full_name(person.on_behalf_of.user)
            return None, _("%(name)s has answered. This task is waiting for somebody else.") % {"name": name}
        if rival := permissions.rival_holder(task, person):
            name = full_name(rival.user)
            return None, _("%(name)s has claimed this task, so nobody else can answer it.") % {"name": name}
        return person, ""

    @cached_property
    def may(self) -> dict[str, Any]:
        task, user, person = self.task, self.user, self._person
        holds = person and permissions.claimant(task) == user
        return {
            "answer": bool(person),
            "claim": person and not holds,
            "start": holds and task.work_state == "claimed",
            "release": task.is_open and task.claimed_by and handovers.may_release(user, task),
            "delegate": person and not person.on_behalf_of and kind_of(task).transferable,
            "reassign": handovers.may_reassign(user, task),
            "change": task.is_open and assignment.may_change(user, task),
            "comment": permissions.has_role(user, task, Role.MEMBER),
        }

    def _acting_for(self) -> str:
        if not (self._person and (other := self._person.on_behalf_of)):
            return ""
        words = {"name": full_name(other.user)}
        if self._row["absent"]:
            return _("You answer this task for %(name)s, who is away.") % words
        return _("You answer this task for %(name)s, who delegated it to you.") % words

    def _ending(self) -> str:
        if self._row["replacement"]:
            return _("This proposal was edited, and a new task has replaced this one.")
        return ending_of(self.task, person_name(self.task.answered_by, self.task.answered_key))

    def _default(self) -> str:
        usual: dict[str, str] = {
            "": "",
            Outcome.APPROVED: _("It then counts as approved."),
            Outcome.REJECTED: _("It then counts as rejected."),
        }
        other = _("It then counts as “%(outcome)s”.") % {"outcome": label_of(self.task.default)}
        return usual.get(self.task.default, other)

    def _handover(self, do: str, typed: QueryDict, failed: bool) -> dict[str, Any] | None:
        if not self.may[do]:
            return None
        is_search, was_tried = typed.get("find") == do, failed and typed.get("do") == do
        text = picker.typed_text(typed, do) if was_tried else str(typed.get(f"{do}-to", ""))
        found = picker.options(self.task, self.user, do, typed, text if is_search else "")
        return found | {
            "text": "" if is_search else text,  # or else it would be taken for a name
            "searched": text if is_search else "",
            "note": typed.get(f"{do}-note", typed.get("note", "") if was_tried else ""),
            "is_open": is_search or was_tried or any(map(typed.get, task_actions.BOXES[do])),
            "has_focus": is_search,
        }

    def context(self, form: AnswerForm, typed: QueryDict, problem: str, status: int) -> dict[str, Any]:
        task, user, kind, ending = self.task, self.user, kind_of(self.task), self._ending()
        answer = form.context()
        if status in (403, 409, 410) and (why := self._obstacle or ending):  # with people's full names
            answer["refusal"] = answer["refusal"] and why
            problem = problem and (why if typed.get("do") != "comment" else problem)
        # So that nothing typed is lost, an answer that came too late becomes a draft note.
        late = form.as_text if not self._person and "comment" in typed else ""
        note = "" if typed.get("do") in picker.HANDOVERS and "seen" not in typed else typed.get("note", "")
        following = None if self._person else self.listing.task_after(task)
        return {
            **self.listing.context(),
            **answer,
            "has_list": self.listing.is_of_a_member,
            "task": task,
            "own_row": self._row,
            "votes": form.votes(),
            "problem": problem,
            "ending": ending,
            "default": self._default(),
            "panel": kind.panel(task, user),
            "inputs": kind.inputs(task, user) if self._person else "",
            "obstacle": self._obstacle,
            "acting_for": self._acting_for(),
            "following": following and {"task": following[0], "query": following[1]},
            "failures": notices.failures(task),
            "events": history.entries(self._events, bool(self._row["replacement"])),
            "seen": str(self._events[-1].id if self._events else 0),
            "may": self.may,
            "delegate": self._handover("delegate", typed, bool(problem)),
            "reassign": self._handover("reassign", typed, bool(problem)),
            "note": "\n\n".join(filter(None, [str(note), late])),
            "priorities": {one.name.lower(): label for one, label in rows.PRIORITIES.items()},
            "priority": task_actions.chosen_priority(typed) or task.priority_name,
            "due": typed.get("due", ""),
        }
