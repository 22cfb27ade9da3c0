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
    description: The AK. No other source of credentials is tried.
    type: str
    required: true
  secret_key:
    description: The SK.
    type: str
    required: true
  proxy_url:
    description: An HTTP proxy, with any login. Proxy variables in the environment are ignored.
    type: str
  ca_file:
    description: The authorities to trust instead of the public ones.
    type: path
  timeout:
    description: For how many seconds to try again while a group is locked by an activity, or calls are throttled.
    type: int
    default: 300
"""
