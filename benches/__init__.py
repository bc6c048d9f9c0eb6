"""Measures subagentd beside other supervisors. `run` is the command; `rows` has the methods."""
