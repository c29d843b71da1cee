"""The `sentinel` command. Start with `main.py`, whose table names each command's function.

The functions are in `commands`. Each gets a `Command`, with which it declares its options, asks the
master for an operation, and prints the result.
"""
