"""Undoes what a command does to files.

`seccomp` and `hook_server` hear of each change before it happens, `protect` writes down in the
`journal` how to undo it, and `undo` replays the journal backwards.
"""
