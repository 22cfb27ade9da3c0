---
# The tests check idempotence themselves, and scaler_pools runs check mode on a new master.
scenario:
  test_sequence: [destroy, create, converge, verify, destroy]
