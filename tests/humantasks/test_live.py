"""With a real worker and a real web process, both logging all that they can."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.support.api import person

MARKER = "zq7marker"


def test_a_marker_in_every_field_reaches_no_metric_or_log(cluster, smtp, receiver):
    environment = {"BIDE_LOG_LEVEL": "DEBUG", "EMAIL_URL": smtp.url, "BIDE_ALLOW_HOSTS": receiver.host}
    web = cluster.web(**environment)
    worker = cluster.worker(BIDE_URL=web.url, **environment)
    asker = person(f"{MARKER}-asker", role="admin", groups=[MARKER], email=f"{MARKER}@example.com")
    person(f"{MARKER}-deputy")
    outsider, bouncing = f"{MARKER}-out@example.com", f"{MARKER}-gone@example.com"
    smtp.rcpt_replies[bouncing] = f"550 5.1.1 {MARKER} is unknown"
    request = {
        "title": MARKER,
        "to": [f"group:{MARKER}", bouncing],
        "details": MARKER,
        "form": {"properties": {MARKER: {"type": "string", "title": MARKER, "maxLength": 20}}},
        "remind": "1s",
        "escalate": {"2s": outsider},
        "key": MARKER,
        "callback_url": f"{receiver.url}/{MARKER}",
    }
    with httpx.Client(base_url=web.url, headers={"Authorization": f"Bearer {asker.key}"}, timeout=90) as http:
        assert http.post("/api/v1/human-tasks", json=request | {"priority": MARKER}).status_code == 422
        task = f"/api/v1/human-tasks/{http.post('/api/v1/human-tasks', json=request).json()['id']}"
        worker.wait_until(lambda: smtp.to(outsider))
        assert http.get(task, params={"wait": 0.2}).json()["status"] == "open"
        assert http.get("/api/v1/human-tasks", params={"search": MARKER}).json()["items"]
        statuses = [
            http.put(f"{task}/draft", json={"values": {MARKER: MARKER}, "comment": MARKER}),
            http.post(f"{task}/comments", json={"comment": MARKER}),
            http.post(f"{task}/complete", json={"outcome": MARKER}),
            http.post(f"{task}/complete", json={"outcome": "approved", "values": {MARKER: MARKER * 9}}),
            http.post(f"{task}/delegate", json={"to": f"{MARKER}-deputy", "comment": MARKER}),
            http.post(f"{task}/reassign", json={"to": outsider, "comment": MARKER}),
        ]
        assert [response.status_code for response in statuses] == [200, 201, 422, 422, 200, 200]

        link = re.search(r"http://\S+", smtp.to(outsider)[0].get_body(["plain"]).get_content())[0]
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(http.get, task, params={"wait": 60})
            web.wait_until(cluster.redis_client().pubsub_numpat)
            assert httpx.get(f"{link}/", timeout=90).status_code == 404
            answer = {"outcome": "approved", f"values.{MARKER}": MARKER, "comment": MARKER}
            assert httpx.post(link, data=answer, timeout=90).status_code == 200
            done = waiting.result().json()
        assert (done["status"], done["values"]) == ("completed", {MARKER: MARKER})
        assert {"reminded", "escalated"} < {event["action"] for event in done["history"]}
        assert http.get(f"/api/v1/runs/{done['run_id']}", params={"wait": 60}).json()["status"] == "succeeded"
        worker.wait_until(lambda: receiver.requests)
        metrics = http.get("/metrics").text

    # The worker counted the first, and the web process the others.
    assert 'bide_task_events_total{action="escalated"} 1.0' in metrics
    assert 'bide_task_answers_refused_total{code="answer.invalid"} 2.0' in metrics
    assert re.search(r'bide_tasks_ended_total\{age="under_1[mh]",outcome="approved"\} 1.0', metrics)
    assert "POST /answer/[secret]" in web.log.read_text()
    for text in (metrics, web.log.read_text(), worker.log.read_text()):
        assert [line for line in text.splitlines() if MARKER in line.lower() or link[-20:] in line] == []
