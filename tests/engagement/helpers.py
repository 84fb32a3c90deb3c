from engagement.models import Message
from recovery.metrics import Everything


def fresh(message):
    return Message.objects.get(id=message.id)


def counted(name, **labels):
    samples = [sample for metric in Everything().collect() for sample in metric.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())
