"""Random flows, as data, and the two flows that interpret them: one plain and one async.

Every call takes the state that the branches share as its argument. So a pass that meets that state in another
order than the first did no longer fits its history.
"""

import asyncio
import random
from collections import Counter
from functools import partial
from itertools import count

import bide
from recovery.models import Workspace


class Generator:
    """A node is a list: its kind, a number of its own, and its parts."""

    def __init__(self, seed, *, is_async, shares_state=True):
        self.chance, self.is_async, self.shares_state = random.Random(seed), is_async, shares_state
        self.numbers, self.signals = count(1), []

    def seconds(self):
        return self.chance.randrange(1000, 1_000_000)  # so no two times coincide

    def node(self, depth, *, in_race=False, is_async=None):
        is_async = self.is_async if is_async is None else is_async
        chance, number = self.chance, next(self.numbers)
        if depth == 0 or (depth < 3 and chance.random() < 0.2):
            acts = [] if in_race else ["effect", "effect", "refused", "transaction"]
            kind = chance.choice(["step", "flaky", "sleep", "receive", "receive", "ask", *acts])
            if kind in ("receive", "ask"):
                self.signals.append([kind, number])
            return [kind, number, self.seconds()]
        kinds = ["in turn", "in turn", "gather", "race", *["either", "map"] * self.shares_state]
        kind = chance.choice(kinds + ["wait_for", "timeout", "group", "first"] * is_async)
        below = partial(
            self.node, depth - 1, in_race=in_race or kind == "race", is_async=is_async and kind != "race"
        )
        return [kind, number, self.seconds(), [below() for _ in range(chance.randint(2, 3))]]

    def events(self):
        """Each wait's answer, and the passing of time, in a random order."""
        events = self.signals + [["advance", self.seconds()] for _ in self.signals]
        self.chance.shuffle(events)
        return events


class World:
    """What the steps and effects of the runs in one test did."""

    def __init__(self):
        self.attempts, self.effects = Counter(), []


world = World()


def _step(number, state):
    return f"{number}:{len(state)}"


def _flaky(number, state):
    world.attempts[bide.run_id(), number] += 1
    if world.attempts[bide.run_id(), number] == 1:
        raise bide.NotApplied("not yet")
    return number


def _effect(number, state):
    world.effects.append((bide.run_id(), number, list(state)))
    return number


def _transaction(number, state):
    Workspace.objects.create(name=f"{bide.run_id().hex}-{number}")
    return number


def _call(kind, number, seconds):
    name = f"{kind} {number}"
    if kind in ("step", "flaky"):
        return bide.step(name=name, retries=1, backoff=seconds)(_step if kind == "step" else _flaky)
    if kind == "transaction":
        return bide.transaction(name=name)(_transaction)
    refused = lambda number, state: _flaky(number, state) and _effect(number, state)  # noqa: E731
    return bide.effect(name=name, backoff=seconds)(_effect if kind == "effect" else refused)


class Interpreter:
    def __init__(self, shares_state):
        self.state, self.shares_state = [], shares_state

    def note(self, node, value):
        if self.shares_state:
            self.state.append(node[1])
        return value

    def leaf(self, kind, number, seconds):
        """A function, and its arguments."""
        if kind == "sleep":
            return bide.sleep, seconds
        if kind == "receive":
            return bide.receive, f"{bide.run_id()} {number}"
        if kind == "ask":
            return bide.ask, f"{number} after {self.state}", "group:finance"
        return _call(kind, number, seconds), number, self.state

    def run(self, node):
        kind, _, _, *rest = node
        if not rest:
            function, *arguments = self.leaf(*node)
            return self.note(node, _plain(function(*arguments)))
        parts, branches = rest[0], [partial(self.run, part) for part in rest[0]]
        if kind == "in turn":
            return [branch() for branch in branches]
        if kind == "either":
            return branches[sum(self.state[-2:]) % len(branches)]()
        if kind == "map":
            return self.note(node, bide.map(self.run, parts, concurrency=2))
        return self.note(node, getattr(bide, kind)(*branches))

    async def run_async(self, node):
        kind, _, seconds, *rest = node
        if kind == "sleep":
            return self.note(node, await asyncio.sleep(seconds))
        if not rest:
            function, *arguments = self.leaf(*node)
            return self.note(node, _plain(await function.aio(*arguments)))
        try:
            return self.note(node, await self._combine(kind, seconds, rest[0]))
        except TimeoutError:
            return self.note(node, "too late")

    async def _combine(self, kind, seconds, parts):
        match kind:
            case "in turn":
                return [await self.run_async(part) for part in parts]
            case "either":
                return await self.run_async(parts[sum(self.state[-2:]) % len(parts)])
            case "gather":
                return await asyncio.gather(*map(self.run_async, parts))
            case "map":
                return await bide.map.aio(self.run_async, parts, concurrency=2)
            case "race":
                return await bide.race.aio(*(partial(self.run, part) for part in parts))
            case "wait_for":
                return await asyncio.wait_for(self._combine("gather", 0, parts), seconds)
            case "timeout":
                async with asyncio.timeout(seconds):
                    return await self._combine("in turn", 0, parts)
            case "group":
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(self.run_async(part)) for part in parts]
                return [task.result() for task in tasks]
        tasks = [asyncio.create_task(self.run_async(part)) for part in parts]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        return [task.result() for task in done]


def _plain(value):
    return getattr(value, "outcome", value)


def define():
    @bide.flow
    def plain(program: list, shares_state: bool) -> list:
        interpreter = Interpreter(shares_state)
        value = interpreter.run(program)
        bide.sleep(1)  # for one more replay
        return [value, interpreter.state]

    @bide.flow
    async def awaiting(program: list, shares_state: bool) -> list:
        interpreter = Interpreter(shares_state)
        value = await interpreter.run_async(program)
        await asyncio.sleep(1)
        return [value, interpreter.state]

    return {False: plain, True: awaiting}
