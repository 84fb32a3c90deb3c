"""The pages: the inbox, a task, and what a resume link opens."""
