"""Who may do what. `keyring.py` holds minions' keys, `tokens.py` the API's tokens, and `roles.py`
the roles. Start with `authorizer.py`, which checks every request."""
