import re
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

import bide
from recovery.deadlines import queues
from tests.support.flows import as_flow

RULES = yaml.safe_load((Path(__file__).parents[2] / "docs/alerts.yml").read_text())["groups"][0]["rules"]


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return [sample for family in families for sample in family.samples]


def test_every_series_that_an_example_rule_reads_is_on_the_metrics_page(root):
    samples = scrape(root)
    read = [found for rule in RULES for found in re.findall(r"(bide_\w+)(?:\{(.*?)\})?", rule["expr"])]
    assert len(read) >= len(RULES)
    for name, selector in read:
        series = [sample.labels for sample in samples if sample.name == name]
        assert series, name
        for label, values in re.findall(r'(\w+)=~?"(.*?)"', selector):
            assert set(values.split("|")) <= {labels[label] for labels in series}, name


def test_the_queue_gauges_count_what_is_due_and_not_what_is_parked(root, flows):
    flows.start(as_flow(lambda: bide.sleep("1d")))
    bide.start("f")
    flows.jump("10m")
    queues.pause(["io"])
    value = {(sample.name, sample.labels.get("queue")): sample.value for sample in scrape(root)}
    assert (value["bide_queue_due", "runs"], value["bide_queue_due", "timers"]) == (1, 0)
    assert value["bide_queue_late_seconds", "runs"] >= 599
    assert (value["bide_queue_paused", "io"], value["bide_queue_paused", "runs"]) == (1, 0)


def test_one_named_queue_does_not_hide_the_trouble_of_another(root, monkeypatch):
    monkeypatch.setattr(queues, "workers", lambda: [queues.Worker(None, ["gpu"], None)])
    queues.pause(["gpu", "video"])
    value = {sample.name: sample.value for sample in scrape(root) if sample.labels.get("queue") == "other"}
    assert (value["bide_queue_workers"], value["bide_queue_paused"]) == (0, 1)


def test_the_queue_gauges_of_a_scrape_show_one_moment_and_the_next_scrape_a_new_one(root, monkeypatch):
    due_by = queues.due_by

    def pause_meanwhile(*args):
        queues.pause(["io"])
        return due_by(*args)

    def paused():
        return sum(sample.value for sample in scrape(root) if sample.name == "bide_queue_paused")

    monkeypatch.setattr(queues, "due_by", pause_meanwhile)
    assert (paused(), paused()) == (0, 1)
