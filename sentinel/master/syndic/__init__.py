"""Regional masters under a central one."""
