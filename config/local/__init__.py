"""What `bide up` runs: its processes, and the accounts that it makes at its first start."""
