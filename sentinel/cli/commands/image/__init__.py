"""`sentinel image bake`: applies states to a root folder, checks it, and strips its identity.

Start with `pipeline.py`.
"""
