"""Beacons for web, mail and other servers. Each is made from a parser file in `parsers.d/`.

Read `parser_files.py` for what such a file holds, and `service_parser.py` for a line's way through
it. `discovery.py` finds the servers that run, and where they log.
"""
