"""The radio kernel: frames, timers and steps, written in the firmware subset and compiled.

It never allocates. When a table is nearly full, it stops between two steps and requests more
capacity.
"""
