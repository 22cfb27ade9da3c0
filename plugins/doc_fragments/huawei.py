from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
requirements: [huaweicloudsdkas, pydantic]
options:
  endpoint:
    description: Auto Scaling's address, such as V(as.cn-north-9.myhuaweicloud.com).
    type: str
    required: true
  project:
    description: The ID of the region's project.
    type: str
    required: true
  access_key:
    description: The access key (AK). No other source of credentials is tried.
    type: str
    required: true
  secret_key:
    description: The secret key (SK).
    type: str
    required: true
  proxy_url:
    description: The URL of an HTTP proxy, which may include a login. Proxy variables in the environment are ignored.
    type: str
  ca_file:
    description: A file of CA certificates to trust instead of the public ones.
    type: path
  timeout:
    description: How many seconds to keep retrying while a scaling activity locks a group, or calls are throttled.
    type: int
    default: 300
"""
