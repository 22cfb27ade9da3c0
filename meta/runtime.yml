---
requires_ansible: ">=2.19.0"
action_groups:
  aml: [aml_deployment_info, aml_endpoint, aml_endpoint_info, aml_endpoint_verify, aml_load_check, aml_measure]
  huawei: [huawei_as_configuration, huawei_as_configuration_info, huawei_as_group, huawei_as_group_info]
