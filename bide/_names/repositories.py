from sync.flows import indexed as indexed, search as search
from sync.hits import Hit as Hit
