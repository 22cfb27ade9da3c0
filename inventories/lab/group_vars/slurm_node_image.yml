---
# A container would report its host's hardware. Like a real server, it has less memory than its flavour.
scaler_node_settings: {CPUs: 4, RealMemory: 15800}
