"""The dataclasses that pass between the verifier and the probe: the plan goes in, and events come out.

Both sides import these modules, so they run on Python 3.9 and import neither torch nor the rest of the probe.
"""
