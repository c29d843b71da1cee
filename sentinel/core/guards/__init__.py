"""The safety checks that run wherever a rule does, on the master or on a minion.

`event_text` keeps an event's text from changing what a function does. `approval_reasons` finds
containment that a person must approve. Budgets and pauses are in `control/guards`.
"""
