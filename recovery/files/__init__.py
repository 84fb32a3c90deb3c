"""Files in Django's storage, which values refer to."""
