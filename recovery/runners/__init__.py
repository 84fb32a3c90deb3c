"""`bide.launch`: long commands that run in a sandbox, under a runner process that outlives a deploy."""
