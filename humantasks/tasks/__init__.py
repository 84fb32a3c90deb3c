"""A task's transitions: opening, assignment, reminders, answering and closing."""
