"""The program that runs in a sandbox. It is sent there as a zip file with each call.

It imports only the standard library of Python 3.9, and its own modules by relative name. A later release
must be able to read a durable root that this one wrote.
"""
