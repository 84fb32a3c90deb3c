from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from support_agent import REFUNDS, agent, handle_complaint


def scripted(messages, info):
    """A model that asks for one refund, and then repeats what it was told about it."""
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("refund_order", {"order": "A-17", "cents": 4900})])
    return ModelResponse([TextPart(str(messages[-1].parts[0].content))])


def complain(flows, monkeypatch):
    REFUNDS.clear()
    monkeypatch.setattr(agent, "model", FunctionModel(scripted))
    return flows.start(handle_complaint, {"complaint": "The lamp of order A-17 came broken."})


def test_the_refund_waits_for_its_approval(flows, monkeypatch):
    run = complain(flows, monkeypatch)
    assert REFUNDS == []
    flows.approve(run.task)
    assert REFUNDS == [("A-17", 4900)]
    assert run.result == "refunded 4900 cents"


def test_the_model_hears_why_it_was_rejected(flows, monkeypatch):
    run = complain(flows, monkeypatch)
    flows.reject(run.task, comment="Send a new lamp instead.")
    assert REFUNDS == []
    assert "Send a new lamp instead." in run.result
