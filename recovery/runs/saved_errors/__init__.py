"""Saving an error with its attributes, and rebuilding it on replay."""
