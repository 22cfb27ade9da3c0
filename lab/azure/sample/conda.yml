---
name: scoring
dependencies:
  - python=3.11
  - pip
  - pip: [azureml-inference-server-http]
