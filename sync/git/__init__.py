"""Git access: URLs, the git command, remotes and local mirrors."""
