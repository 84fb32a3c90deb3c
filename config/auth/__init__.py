"""Single sign-on, and Django's security settings."""
