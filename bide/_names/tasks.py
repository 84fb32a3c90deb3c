from humantasks.answers import Answer as Answer
from humantasks.flows import ask as ask, callback as callback
from humantasks.hours import BusinessHours as BusinessHours
