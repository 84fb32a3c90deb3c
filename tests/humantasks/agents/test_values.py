"""A tool's arguments and results, and an agent's output, are kept whole."""

import base64
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from agents import ToolOutputImage
from langchain_core.messages import ToolMessage
from pydantic import BaseModel, SecretStr
from pydantic_ai import Agent, BinaryContent, ToolReturn
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import bide
from tests.humantasks.agents import scripted
from tests.support.flows import as_flow

PNG = b"\x89PNG\r\n\x1a\n\xff\xfe"
ENCODED = base64.b64encode(PNG).decode()
NINE = datetime(2031, 3, 29, 9, tzinfo=ZoneInfo("Europe/Paris"))


@dataclass
class Approved:
    note: str


@dataclass
class Declined:
    note: str


class Payment(BaseModel):
    amount: int


class CardPayment(Payment):
    last4: str


class Login(BaseModel):
    token: SecretStr


def returning(value, annotation):
    def photo(subject: str = "cat"):
        """Take a photo."""
        return value

    photo.__annotations__ |= {"return": annotation} if annotation else {}
    return bide.tool(approvers="group:finance")(photo)


def look(flows, agent, editor=None):
    run = flows.start(as_flow(lambda: bide.run_agent(agent, "Look.")))
    if editor:
        proposal = run.task.wait.round.proposal
        edit = {"plan_hash": proposal.plan_hash, "arguments": {"subject": "dog"}}
        editor.post(f"/proposals/{proposal.id}/edit", edit)
    flows.approve(run.task)
    assert run.result == "seen"


def listener(heard):
    def script(answers):
        heard[:] = answers
        return "seen" if answers else [("photo", {})]

    return script


IMAGE = BinaryContent(PNG, media_type="image/png")


@pytest.mark.slow
@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize(
    ("value", "annotation"),
    [(IMAGE, BinaryContent), (["Here.", IMAGE], None), (ToolReturn("Here.", content=[IMAGE]), ToolReturn)],
)
def test_an_image_reaches_a_pydantic_ai_model_as_an_image(flows, ann, value, annotation, edited):
    heard = []

    def respond(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("photo", {})])
        for part in messages[-1].parts:
            heard.extend(part.content if isinstance(part.content, list) else [part.content])
        return ModelResponse([TextPart("seen")])

    look(flows, Agent(FunctionModel(respond), tools=[returning(value, annotation)]), edited and ann)
    assert [item.data for item in heard if isinstance(item, BinaryContent)] == [PNG]
    assert ("A reviewer edited" in str(heard)) == edited


@pytest.mark.parametrize("annotation", [ToolOutputImage, None])
def test_an_image_reaches_an_openai_model_as_an_image(flows, annotation):
    heard, url = [], f"data:image/png;base64,{ENCODED}"
    look(
        flows,
        scripted.openai_agents(listener(heard), [returning(ToolOutputImage(image_url=url), annotation)]),
    )
    assert heard == [[{"type": "input_image", "image_url": url}]]


def test_an_image_reaches_a_langchain_model_as_an_image(flows, monkeypatch):
    monkeypatch.setattr(ToolMessage, "text", property(lambda message: message.content))
    heard, blocks = [], [{"type": "image", "base64": ENCODED, "mime_type": "image/png"}]
    look(flows, scripted.langchain(listener(heard), [returning(blocks, list[dict])]))
    assert heard == [blocks]


@pytest.mark.parametrize("make", scripted.FRAMEWORKS.values())
def test_any_other_result_reaches_the_model_as_plain_json_with_secrets_masked(flows, make):
    heard = []
    look(flows, make(listener(heard), [returning(Login(token="open-sesame"), Login)]))
    assert heard == ['{"token":"**********"}']


@pytest.mark.parametrize("edited", [False, True])
def test_a_direct_call_runs_with_the_flows_own_values(flows, ann, edited):
    got = []

    @bide.tool(approvers="group:finance")
    def book(at: datetime, verdict: Approved | Declined, payment: Payment, seats: int) -> None:
        got.extend([at, verdict, payment, seats])

    given = [NINE, Declined("no"), CardPayment(amount=5, last4="4242")]
    own = tuple(given)
    run = flows.start(as_flow(lambda: book(*own, 1)))
    proposal = run.task.wait.round.proposal
    shown = proposal.plan.arguments.values
    assert shown["payment"] == {"amount": 5, "last4": "4242"}
    if edited:
        edit = {"plan_hash": proposal.plan_hash, "arguments": shown | {"seats": 2}}
        assert ann.post(f"/proposals/{proposal.id}/edit", edit).status_code == 201
        # An edit is read through the annotations, and what it then shows is what runs.
        assert run.task.wait.round.proposal.plan.arguments.values["payment"] == {"amount": 5}
        given[2] = Payment(amount=5)
    flows.approve(run.task)
    assert repr(got) == repr([*given, 2 if edited else 1])


def test_an_agents_output_keeps_its_class(flows):
    def respond(messages, info):
        return ModelResponse([ToolCallPart(info.output_tools[1].name, {"note": "no"})])

    agent = Agent(FunctionModel(respond), output_type=[Approved, Declined])
    run = flows.start(as_flow(lambda: repr(bide.run_agent(agent, "Well?", returns=Approved | Declined))))
    assert run.result == "Declined(note='no')"
