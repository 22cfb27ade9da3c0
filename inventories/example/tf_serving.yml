---
# Reached by SSH with sudo, and rolled out one at a time in this order.
tf_serving:
  hosts:
    serving-1.example.com:
    serving-2.example.com:

# Needs 16 GiB of memory and swap, and a way to the internet.
tf_serving_builders:
  hosts:
    builder.example.com:
      ansible_connection: ssh  # or a serving host that pulls would run the build itself
