"""The order in which things happened. Ids and times cannot give it, since they come from many clocks."""

from django.db import models
from django.db.models import F, Func, Value
from django.db.models.functions import Coalesce

# Rows of release 0.1 have no number. They came before all others, and only their ids order them.
IN_ORDER = (F("number").asc(nulls_first=True), F("id").asc())
LATEST_FIRST = (F("number").desc(nulls_last=True), F("id").desc())
NEXT_NUMBER = Func(Value("bide_number"), function="nextval")
LATEST_NUMBER = Coalesce("settled_number", "number")  # of a call: that of its present state


class Numbered(models.Model):
    """A row that the database numbers as it is inserted. Rows inserted under one lock are in its order."""

    number = models.BigIntegerField(null=True, editable=False, db_default=NEXT_NUMBER)

    class Meta:
        abstract = True
