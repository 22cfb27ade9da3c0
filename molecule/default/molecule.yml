---
# Molecule reports an error if there is no scenario of this name. Choose a role's with -s.
scenario:
  test_sequence: []
