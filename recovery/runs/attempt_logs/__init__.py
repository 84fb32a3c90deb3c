"""What an attempt logs, prints and raises: capturing it, saving it, and reading it back."""
