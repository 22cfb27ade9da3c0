---
# The tests run check, converge, idempotence and verify themselves, since they read each run's output, and change
# between two installations and two versions of ansible-core.
scenario:
  test_sequence: [destroy, create, verify, destroy]
