"""What a user does for each kind of job. The method with the kind's name plays it."""

import time
from concurrent.futures import ThreadPoolExecutor


class Script:
    def __init__(self, job, client, onlooker, outside, repository, deployed):
        self.job, self.client, self.clock, self.onlooker = job, client, client.clock, onlooker
        self.outside, self.repository, self.deployed = outside, repository, deployed
        self.choice = "approved" if job.luck > 0.25 else "rejected"

    def play(self):
        getattr(self, self.job.kind)()

    def steps(self):
        self._start()

    effects = long_step = parallel = turns = steps

    def long_effect(self):
        self._start(label="long")

    def timer(self):
        self._start(seconds=self.job.seconds)

    children = timer

    def launch(self):
        self._start(seconds=self.job.seconds, checkpoint=self.job.luck > 0.5)

    def signals(self):
        """The first comes before its run. The second is sent twice at once."""
        self._signal("first")
        self._start()
        self.clock.sleep(self.job.pause)
        _at_once(lambda: self._signal("second"), lambda: self._signal("second"))

    awaiting = signals

    def signal_or_timeout(self):
        self._start(seconds=self.job.seconds)
        self._near_the_end_of(self._wait("signal"))
        self._signal("only")

    def race(self):
        self._start(seconds=self.job.seconds)
        self._near_the_end_of(self._wait("timer"))
        self._signal("only")

    def two_answers(self):
        self._start("task")
        wait = self._wait("approval")
        _at_once(lambda: self._answer(wait, "approved"), lambda: self._answer(wait, "rejected", "bob"))

    def answer_or_timeout(self):
        self._start("task", seconds=self.job.seconds)
        self._near_the_end_of(wait := self._wait("approval"))
        self._answer(wait, self.choice)

    def answer_or_cancel(self):
        self._start("task")
        wait = self._wait("approval")
        _at_once(lambda: self._answer(wait, self.choice), lambda: self._cancel(self.job.pause**3 / 4))

    def tool(self):
        self._start()
        wait = self._wait("tool_approval")
        self._answer(wait, self.choice, plan_hash=self.client.get(f"/human-tasks/{wait.task}")["plan_hash"])

    def notification(self):
        self._start(hook=f"{self.outside.hooks.url}/{self.job.key}")

    def transfer(self):
        teams, name = self.outside.teams, self.job.key
        self._start(chunks=1 + (self.job.luck > 0.7))
        while not self.clock.until(lambda: teams.of("consent", name), every=0.5, at_most=6):
            sent = self.client.get(f"/transfers?run={self.run}")["items"]
            if any(one["state"] in ("delivery_unknown", "cancelled") for one in sent):
                break
        for card in teams.of("consent", name)[:1]:
            activity = teams.click(card, "accept" if self.job.luck > 0.1 else "decline")
            for _ in range(1 + (self.job.pause > 1.5)):  # Teams may deliver a click twice
                self.client.post(self.job, "click", "/teams/messages", activity, "ann", teams.bearer())

    def sync(self):
        word = "word" + self.job.key.partition("-")[2]
        self._start(revision=self.outside.commit(self.job.key, word), word=word)
        self.client.post(self.job, "sync", f"/repos/{self.repository}/sync")

    def cancel(self):
        self._start(seconds=self.job.seconds)
        self._cancel(after=2 * self.job.pause**2)

    def changed(self):
        """It stays parked across the deploy."""
        self._start()
        self.clock.until(self.deployed.is_set, every=1)
        self._signal("only")

    renamed = changed

    def _start(self, flow=None, **input):
        body = {"flow": flow or self.job.kind, "key": self.job.key, "input": {"job": self.job.key, **input}}
        self.run = self.client.post(self.job, "start", "/runs", body)["id"]

    def _signal(self, name):
        body = {"correlation": self.job.key, "idempotency_key": name, "payload": f"{name} of {self.job.key}"}
        self.client.post(self.job, "signal", "/signals", body)

    def _answer(self, wait, outcome, by="ann", **extra):
        path = f"/human-tasks/{wait.task}/complete"
        self.client.post(self.job, "answer", path, {"outcome": outcome, **extra}, by)

    def _cancel(self, after):
        self.clock.sleep(after)
        self.client.post(self.job, "cancel", f"/runs/{self.run}/cancel")

    def _wait(self, kind):
        return self.onlooker.wait_of(self.run, kind)

    def _near_the_end_of(self, wait):
        """From 2 s before its timeout to 20 ms after, and mostly close to it."""
        self.clock.sleep(wait.due_at.timestamp() + 0.02 - self.job.pause**3 / 4 - time.time())


def _at_once(*acts):
    with ThreadPoolExecutor(len(acts)) as pool:
        for done in [pool.submit(act) for act in acts]:
            done.result()
