"""The main job whole over HTTP: start a run, find its task, approve it, and wait for its effect and result.

Eight clients go through that as fast as they can for ten seconds a round, against one web process and
against two, which they share evenly. Two workers run the flows. Everything shares the machine, so the
processor time that each kind of process spends on an approval is reported too. DBOS has no task inbox, so
there is no figure to put beside these.
"""

import http.client
import json
import os
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from tests.benchmarks.rig import compare, p99, report, rig, seconds_used, spread

ROUNDS = int(os.environ.get("ROUNDS", 3))
CLIENTS = 8
SECONDS = 10


def approvals(web, key, until, timings):
    line, done = http.client.HTTPConnection(urlsplit(web.url).netloc), 0
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    def ask(name, method, path, body=None):
        began = time.perf_counter()
        line.request(method, f"/api/v1{path}", body and json.dumps(body), headers)
        reply = line.getresponse()
        text = reply.read()
        timings[name].append((time.perf_counter() - began) * 1000)
        assert reply.status in (200, 201), text
        return json.loads(text)

    while time.perf_counter() < until:
        run = ask("start", "POST", "/runs", {"flow": "approval", "input": {"n": done}})["id"]
        while not (tasks := ask("find the task", "GET", f"/human-tasks?run={run}")["items"]):
            assert time.perf_counter() < until + 60, ask("ask why", "GET", f"/runs/{run}")["reason"]
            time.sleep(0.05)
        ask("approve", "POST", f"/human-tasks/{tasks[0]['id']}/complete", {"outcome": "approved"})
        ended = ask("wait for the result", "GET", f"/runs/{run}?wait=60")
        assert (ended["status"], ended["result"]) == ("succeeded", done), ended
        done += 1
    return done


def one_round(webs, keys, seconds):
    began, timings = time.perf_counter(), defaultdict(list)
    with ThreadPoolExecutor(CLIENTS) as clients:
        each = [
            clients.submit(approvals, webs[n % len(webs)], key, began + seconds, timings)
            for n, key in enumerate(keys)
        ]
    return sum(client.result() for client in each) / (time.perf_counter() - began), timings


def processor_seconds(kinds):
    return {kind: seconds_used(*pids) for kind, pids in kinds.items()} | {"clients": time.process_time()}


with rig() as cluster:
    from tests.benchmarks.sides import bide_flows
    from tests.benchmarks.sides.bide_side import Bide
    from tests.support.api import person

    keys, side = [person(f"clerk{n}", groups=["finance"]).key for n in range(CLIENTS)], Bide(cluster)
    webs = [cluster.web(bide_flows.__name__, UVICORN_ACCESS_LOG="false") for _ in range(2)]
    one_round(webs, keys, 3)
    side.analyze()
    kinds = {
        "web": [web.pid for web in webs],
        "workers": [process.pid for process in cluster.processes if process not in webs],
        "PostgreSQL": [cluster.postgres.pid],
        "Redis": [cluster.redis.pid],
    }
    found, costs = defaultdict(list), defaultdict(lambda: defaultdict(list))
    for count in (1, 2) * ROUNDS:
        name, before = f"Bide, {count} web", processor_seconds(kinds)
        rate, timings = one_round(webs[:count], keys, SECONDS)
        found[name].append((rate, timings))
        for kind, seconds in processor_seconds(kinds).items():
            costs[name][kind].append((seconds - before[kind]) * 1000 / len(timings["approve"]))

compare("Approvals a second", {name: [rate for rate, _ in rounds] for name, rounds in found.items()})
for name, rounds in found.items():
    for request in rounds[0][1]:
        report(f"  {name}: {request}, p99, ms", spread([p99(timings[request]) for _, timings in rounds]))
    for kind, each in costs[name].items():
        report(f"  {name}: processor ms an approval, {kind}", spread(each, 1))
