"""A run that shows clients how it is getting on, and a step for other workers."""

import time

import bide


@bide.step
def write_story(topic: str) -> str:
    words = f"Once upon a time there was a story about {topic}".split()
    for word in words:
        time.sleep(0.2)
        bide.stream("text", word)
    return " ".join(words)


@bide.flow
def story(topic: str = "tides") -> str:
    bide.publish("stage", "writing")
    text = write_story(topic)
    bide.publish("stage", "waiting for a title")
    title = bide.receive("title", returns=str)
    bide.publish("stage", "done")
    return f"{title}: {text}"


@bide.step(queue="gpu")
def render(scene: str) -> str:
    return f"a picture of {scene}"


@bide.flow
def illustration(scene: str = "the sea") -> str:
    return render(scene)
