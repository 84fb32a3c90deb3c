"""This app's `bide` commands, and the base classes of every app's."""
