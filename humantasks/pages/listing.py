"""One page of one tab of the inbox, as the query string chooses it."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from django.db.models import Q, QuerySet
from django.http import QueryDict
from django.utils.formats import number_format
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy

from humantasks.access.permissions import key_of
from humantasks.access.unanswerable import too_few_can_answer
from humantasks.models import Task
from humantasks.pages.rows import Row, rows_for
from humantasks.tasks import queries
from recovery.auth.access import User, roles
from recovery.models import Role

PAGE_SIZE = 50
MOST_COUNTED = 999
MOST_CHECKED = 2_000  # with more open tasks than this, the stuck ones are counted only on their own tab

TABS = {
    "todo": gettext_lazy("To do"),
    "mine": gettext_lazy("Mine"),
    "groups": gettext_lazy("My groups"),
    "waiting": gettext_lazy("Waiting for others"),
    "done": gettext_lazy("Done"),
    "stuck": gettext_lazy("Stuck"),
}
SORTS = {
    "oldest": gettext_lazy("Oldest first"),
    "newest": gettext_lazy("Newest first"),
    "due": gettext_lazy("Due soonest"),
    "priority": gettext_lazy("Highest priority"),
}
# Each order for the database, and the same for tasks in memory.
_ORDERS: dict[str, tuple[list[str], Callable[[Task], Any]]] = {
    "oldest": (["id"], lambda task: task.id),
    "newest": (["-id"], lambda task: -task.id.int),
    "due": (["due_at", "id"], lambda task: (not task.due_at, task.due_at or 0, task.id)),
    "priority": (["-priority", "id"], lambda task: (-task.priority, task.id)),
}
_TO_ANSWER = ("todo", "mine", "groups")


class Listing:
    def __init__(self, user: User, asked: QueryDict, size: int = PAGE_SIZE) -> None:
        self.user, self.theirs, self.size = user, queries.UserTasks(user), size
        held = roles(user)
        self._joined = [name for name, role in held.items() if role.covers(Role.MEMBER)]
        self._administered = [name for name, role in held.items() if role.covers(Role.ADMIN)]
        self.is_of_a_member = bool(self._joined)
        self._counts: dict[str, int] = {}
        self._tabs = [name for name in TABS if name != "stuck" or self._administered]
        self.tab = str(asked["show"]) if asked.get("show") in self._tabs else "todo"
        self.sort = str(asked["sort"]) if asked.get("sort") in SORTS else "oldest"
        self.words, page = str(asked.get("q", "")), str(asked.get("page", ""))
        self.number = max(int(page), 1) if page.isdecimal() and len(page) < 7 else 1

    def query(self, **changes: Any) -> str:
        """The query string of this list, or of one that differs so."""
        chosen = {"show": self.tab, "sort": self.sort, "q": self.words, "page": self.number} | changes
        usual = {"show": "todo", "sort": "oldest", "q": "", "page": 1}
        text = urlencode({name: value for name, value in chosen.items() if value != usual[name]})
        return text and f"?{text}"

    @cached_property
    def _stuck(self) -> Q:
        return Q(workspace_id__in=self._administered) & too_few_can_answer(
            Task.objects.filter(workspace_id__in=self._administered)
        )

    def _tasks(self, tab: str) -> QuerySet[Task]:
        tasks, awaiting = queries.listed().filter(workspace_id__in=self._joined), queries.awaiting(self.user)
        everything = self.user.is_superuser  # who may answer any task, and so sees them all
        match tab:
            case "mine":
                return tasks.filter(awaiting, self.theirs.personal())
            case "groups":
                return tasks.filter(awaiting, self.theirs.of_groups())
            case "waiting":
                return tasks.filter(self.theirs.waiting_for_others())
            case "done":
                return tasks.filter(~queries.OPEN if everything else self.theirs.done())
            case "stuck":
                return tasks.filter(self._stuck)
        return tasks.filter(awaiting, Q() if everything else self.theirs.addressed())

    def _page(self, tab: str, number: int) -> list[Task]:
        """A page's tasks, and one more if another page follows."""
        tasks, start = self._tasks(tab), (number - 1) * self.size
        if self._count(tab) <= MOST_COUNTED:
            # Found by assignee first. The planner would walk every task in order, hoping to fill a page.
            tasks = queries.listed().filter(id__in=self._first_ids(tab))
        tasks = tasks.filter(queries.matching(self.words))
        order = ["-closed_at"] if tab == "done" else _ORDERS[self.sort][0]
        return list(tasks.order_by(*order)[start : start + self.size + 1])

    @cached_property
    def _found(self) -> list[Task]:
        """The chosen page's tasks. A page past the end, as after a bulk decision, becomes the last one."""
        found = self._page(self.tab, self.number)
        if found or self.number == 1:
            return found
        tasks = self._tasks(self.tab).filter(queries.matching(self.words))
        self.number = max(tasks[: (self.number - 1) * self.size].count() - 1, 0) // self.size + 1
        return self._page(self.tab, self.number)

    @cached_property
    def rows(self) -> list[Row]:
        return rows_for(self._found[: self.size], self.theirs)

    def _first_ids(self, tab: str) -> QuerySet[Task, Any]:
        return self._tasks(tab).values("id")[: MOST_COUNTED + 1]

    def _count(self, tab: str) -> int:
        if tab not in self._counts:
            self._counts[tab] = self._first_ids(tab).count()
        return self._counts[tab]

    def _is_slow_to_count(self, tab: str) -> bool:
        checked = Task.objects.filter(queries.OPEN, workspace_id__in=self._administered)
        return tab == "stuck" and self.tab != "stuck" and checked[MOST_CHECKED:].exists()

    def _tab(self, name: str) -> dict[str, Any]:
        count = None if self._is_slow_to_count(name) else self._count(name)
        text = "" if count is None else number_format(min(count, MOST_COUNTED)) + "+" * (count > MOST_COUNTED)
        return {
            "name": name,
            "label": TABS[name],
            "query": self.query(show=name, page=1),
            "count": text,
            "is_alarming": name == "stuck" and bool(count),
        }

    def task_after(self, task: Task) -> tuple[Task, str] | None:
        """The next task that the user could answer, or else the first, with its list's query string."""
        key, place = key_of(self.user.pk), _ORDERS[self.sort][1]
        if self.tab in _TO_ANSWER:
            rows, query = self.rows, self.query()
        else:
            rows, query = rows_for(self._page("todo", 1), self.theirs), self.query(show="todo", page=1)
        free = [
            row["task"]
            for row in rows
            if row["task"] != task
            and (not row["task"].claimed_by or row["task"].claimed_key == key or row["absent"])
        ]
        found = [one for one in free if place(one) > place(task)] or free
        return (found[0], query) if found else None

    def context(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "tabs": [self._tab(name) for name in self._tabs],
            "tab": self.tab,
            "sorts": SORTS,
            "sort": self.sort,
            "words": self.words,
            "query": self.query(),
            "previous": self.number - 1 if self.number > 1 else None,
            "next": self.number + 1 if len(self._found) > self.size else None,
        }
