from engagement.models import Message, Rule
from recovery.base.invariants import INVARIANTS
from recovery.base.metrics import MetricsCollector


def fresh(message):
    return Message.objects.get(id=message.id)


def counted(name, **labels):
    samples = [sample for metric in MetricsCollector().collect() for sample in metric.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def rule(**fields):
    usual = {"name": "Late", "event": "order.late", "recipients": "ann@example.com", "subject": "Late"}
    return Rule.objects.create(**usual | fields)


def breaches():
    return [invariant.breach for invariant in INVARIANTS if invariant.rows().exists()]
