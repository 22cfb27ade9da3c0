"""Real parts and stand-ins to run the collection against. Never shipped."""

import sys
from pathlib import Path

# The lab reuses some of the collection's code, which Python finds through the folder of links.
sys.path.append(str(Path(__file__).resolve().parent.parent / "collections"))
