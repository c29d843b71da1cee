"""Operations: all that a user can ask of the master, from the command line or the API.

Start with `table.py`, which lists each with the right that it needs. An operation is a function of
the master's `Services`, the caller, and a struct of arguments, and yields its replies. `server.py`
serves them on the Unix socket.
"""
