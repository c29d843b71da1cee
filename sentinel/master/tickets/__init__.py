"""Opens, updates and closes tickets, and sends notices.

`ticket_store.py` decides what an alert does to a ticket, and queues a message for each receiver.
`sender.py` delivers those through a module in `backends/`.
"""
