"""`flow.start(…)`, `flow.child(…)` and `Answer[Form]` at run time."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

import bide
from bide.testing import Started
from recovery.models import Run


class Booking(BaseModel):
    amount: Decimal


@bide.flow
def typed_total(price: Decimal, count: int = 1) -> Decimal:
    return price * count


@bide.flow
def typed_own_names(key: str, self: str, name: str = "", aio: bool = False) -> list[str]:
    return [key, self, name, str(aio)]


@bide.flow
def typed_anything(**fields: int) -> dict[str, int]:
    return fields


def test_arguments_go_by_name_or_by_position(flows):
    handles = [typed_total.start(price=Decimal("1.10"), count=3), typed_total.start(Decimal("1.10"), 3)]
    flows.settle()
    assert [str(handle.result()) for handle in handles] == ["3.30", "3.30"]


def test_options_reach_the_run_and_stay_with_their_own_object(flows):
    keyed = typed_total.options(key="total-1", labels={"shop": "north"}, priority=5)
    first, again, other = keyed.start(Decimal(1)), keyed.start(Decimal(1)), typed_total.start(Decimal(1))
    assert (first.created, again.created, again.id) == (True, False, first.id)
    saved = Run.objects.values_list("key", "labels", "priority")
    assert saved.get(id=first.id) == ("total-1", {"shop": "north"}, 5)
    assert not saved.get(id=other.id)[0]


def test_a_parameter_may_have_the_name_of_an_option(flows):
    handle = typed_own_names.options(key="run").start(key="k", self="s", name="n", aio=True)
    flows.settle()
    assert handle.result() == ["k", "s", "n", "True"]
    assert Run.objects.get(id=handle.id).key == "run"


@pytest.mark.parametrize(
    ("start", "said"),
    [
        (lambda: typed_total.start(price=1, cuont=2), "input.cuont"),
        (lambda: typed_total.start(), "input.price"),
        (lambda: typed_total.start({"price": 1}), "input.price"),
        (lambda: typed_total.start(1, 2, 3), "at most 2 arguments by position"),
        (lambda: typed_total.start(1, price=2), "both by position and by name"),
        (lambda: typed_total.start(1, key="k"), r"typed_total.options\(key=…\).start"),
        (lambda: typed_anything.start(a=1, key=2), r"typed_anything.options\(key=…\).start"),
        (lambda: typed_total.options(timeout="1h").start(1), "no option timeout"),
        (lambda: typed_total.options(key="k").child(1), "no option key"),
        (lambda: typed_total.child(1), "flow"),
    ],
)
def test_a_mistake_is_named_and_starts_nothing(flows, start, said):
    with pytest.raises(bide.BideError, match=said):
        start()
    assert not Run.objects.exists()


def test_a_deploy_may_change_to_the_typed_spelling_under_a_parked_run(flows):
    typed = False

    @bide.flow
    def typed_parent() -> Decimal:
        if typed:
            typed_total.options(key="side").start(Decimal(2), count=2)
            total = typed_total.child(count=3, price=Decimal(2))
        else:
            bide.start(typed_total, {"count": 2, "price": Decimal(2)}, key="side")
            total = bide.child(typed_total, {"price": Decimal(2), "count": 3})
        bide.sleep("1h")
        return total

    run = flows.start(typed_parent)
    typed = True
    flows.advance("2h")
    assert run.result == 6
    assert Run.objects.filter(flow="typed_total").count() == 2


def test_an_async_flow_awaits_the_twins(flows):
    @bide.flow
    async def typed_async_parent() -> Decimal:
        await typed_total.start.aio(Decimal(1))
        return await typed_total.options(timeout="1h").child.aio(Decimal(4), count=2)

    handle = typed_async_parent.start()
    flows.settle()
    assert handle.result() == 8
    assert Run.objects.filter(flow="typed_total").count() == 2


@bide.flow
def typed_asker() -> bide.Answer[Booking]:
    return bide.ask("Book it?", to="group:finance", form=Booking, timeout="1d")


@bide.step
def typed_reader(answer: bide.Answer[Booking]) -> bide.Answer[Booking]:
    return answer


@bide.flow
def typed_booking() -> bide.Answer[Booking]:
    answer = typed_reader(typed_asker.child())
    bide.sleep("1s")
    return answer


@pytest.mark.parametrize(
    ("act", "outcome", "values"),
    [
        (
            lambda flows, task: flows.approve(task, values={"amount": "1.50"}),
            "approved",
            Booking(amount="1.50"),
        ),
        (lambda flows, task: flows.reject(task), "rejected", {}),
        (lambda flows, task: None, "expired", {}),
    ],
)
def test_an_answer_is_saved_under_its_forms_annotation_whatever_its_outcome(flows, act, outcome, values):
    run = Started(typed_booking.start().id)
    flows.settle()
    act(flows, run.task)
    flows.advance("2d")
    assert (run.result.outcome, run.result.values) == (outcome, values)
    assert [vote.values for vote in run.result.votes] == ([] if outcome == "expired" else [values])
