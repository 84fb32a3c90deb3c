"""Plumbing with no knowledge of runs: settings, durations, retry, transactions, SQL functions and HTTP."""
