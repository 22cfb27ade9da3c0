---
ansible:
  env:
    # In seconds. With Azure Monitor's real minute and delay, each canary would take a quarter of an hour.
    LAB_AZURE_MINUTE: "1"
    LAB_AZURE_DELAY: "1"
