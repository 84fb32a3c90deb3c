"""What `bide` exports: one file for each part, holding nothing but `from MODULE import NAME as NAME`.

A module whose name ends in `flows` may need Django's models, and exports only functions. Every other
module named here must be importable before Django is set up.
"""

from bide._names.agents import *  # noqa: F403
from bide._names.notifications import *  # noqa: F403
from bide._names.repositories import *  # noqa: F403
from bide._names.runners import *  # noqa: F403
from bide._names.runs import *  # noqa: F403
from bide._names.tasks import *  # noqa: F403
from bide._names.transfers import *  # noqa: F403
