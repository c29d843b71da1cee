"""What tests are written with. Start with machine.py (a throwaway host), site.py (a master and its
minions) and waiting.py. Most other files run one server, real or a stand-in."""
