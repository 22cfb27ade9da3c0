from tests.unit.huawei.conftest import cloud

__all__ = ["cloud"]
