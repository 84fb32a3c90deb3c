from recovery.base.own_apps import OwnAppConfig


class BideConfig(OwnAppConfig):
    """Listing it keeps Bide's screens on a site of their own, and adds the command `bide`."""

    default = True
    name = "bide"
