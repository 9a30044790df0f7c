"""The code that runs inside the measured environment.

It needs only the standard library and asv_runner, and runs on Python 3.9. It is loaded under a name
of its own (see boot.py), because `stepwatch` may be absent there, or be the code under test.
"""
