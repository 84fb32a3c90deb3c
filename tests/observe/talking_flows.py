"""Flows for real workers, whose steps print and log."""

import logging
import os
import time

import bide

log = logging.getLogger("shop")


@bide.step
def talk(word: str) -> None:
    for number in range(20):
        print(word, number)
        log.warning("%s logged", word)
        time.sleep(0.005)


@bide.flow
def talkers(word: str) -> None:
    bide.map(talk, [f"{word}-{number}" for number in range(3)], concurrency=3)


@bide.step
def linger(until: str) -> None:
    print("in process", os.getpid())
    while not os.path.exists(until):
        time.sleep(0.05)
    print("done in", os.getpid())


@bide.flow
def lingering(until: str) -> None:
    linger(until)
