"""What a job runs: execution functions in modules/, states in states/, and pillar.

Start with context.py, which every function receives, and then any file in modules/.
"""
