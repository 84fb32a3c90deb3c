"""What each release stored, and the proof that today's code resumes it.

A release's folder holds:

- `flows.py` and `values.py`: a program written against that release. Never edit them.
- `park.py`: brings runs of that program to rest. Only the release's own code runs it.
- `dump.sql.gz`, `files.tar.gz`, `notes.json`: what it left. Never make them again with later code.
- `resume.py`: the checks. Each takes the `World`, and may `yield` once to let three days pass.

To add a release, copy the latest folder, cover what is new, and run
`python -m tests.releases.make FOLDER COMMIT`.
"""
