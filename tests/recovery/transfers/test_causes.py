"""Why a file has not arrived, on its run."""

import bide
from recovery.admin.pages import page_url
from recovery.deadlines import queues
from recovery.runs.status import progress_note
from recovery.transfers.models import Conversation, Publication, Transfer
from tests.support.flows import as_flow


def test_a_run_says_what_holds_its_file_up(world, flows, admin_client):
    queues.pause(["io"])
    run = flows.start(as_flow(lambda: bide.send_file("user:ann", "q3.txt", b"figures").status))
    assert "The io queue was paused" in run.reason
    queues.resume()
    flows.settle()
    said, page = "has the card for “q3.txt”, and has not answered it.", page_url(Publication.objects.get())
    assert said in run.reason and page in run.reason and said in admin_client.get(page).content.decode()
    assert "its time is up in" in progress_note(run.row)
    Conversation.objects.update(installed=False)
    assert "has removed the bot." in run.reason


def test_a_transfer_that_is_failing(world, flows):
    queues.pause(["io"])
    run = flows.start(as_flow(lambda: bide.send_file("user:ann", "q3.txt", b"figures").status))
    assert "is held up" not in run.reason
    Transfer.objects.update(stop_reason="Teams answered 503")
    assert "“q3.txt” is held up. Teams answered 503." in run.reason
