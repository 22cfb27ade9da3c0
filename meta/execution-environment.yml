---
# ansible-builder reads this.
version: 1
dependencies:
  python: requirements.txt
