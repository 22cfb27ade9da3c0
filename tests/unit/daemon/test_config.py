import os

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from slurm_scaler import config_file
from slurm_scaler.errors import ConfigError
from tests.unit.daemon.support import SK, config_text, settings

# Every key of the Java scaler's file, none at its default.
CLASSIC = """\
user:
  # 访问密钥
  ak: ANACCESSKEY
  sk: aSecretKey
  project: 01234567012345670123456701234567
  proxy-address:
  proxy-port:
  proxy-username:
  proxy-password:
as:
  endpoint: as.ap-southeast-1.myhuaweicloud.com
  group: 11111111-2222-3333-4444-555555555555
  list-instance-limit: 40
  delete-instance-limit: 5
ecs:
  endpoint: ecs.example.test
metric:
  namespace: SITE.QUEUE
  name: wanted
  dimension-name: cluster7
  dimension-id: first
  report-ttl: 600
  endpoint: ces.example.test
task:
  health-audit-period: 31
  metric-report-period: 32
  scale-in-period: 121
  delete-instance-period: 11
  discover-instance-period: 21
  diff-instance-and-node-period: 61
slurm:
  stable-nodes: login-a,hpc-[0001-0003]
  stable-partition: base
  variable-partition: dyn1
  scale-in-time: 301
  job-wait-time: 7
  register-timeout-minutes: 12
  cpu: 8
  memory: 1
"""


def faults(text):
    with pytest.raises(ConfigError) as caught:
        config_file.parse(text if isinstance(text, bytes) else text.encode())
    return str(caught.value)


def test_every_classic_key_is_read():
    dump = config_file.parse(CLASSIC.encode()).model_dump(by_alias=True)
    section = None
    for line in CLASSIC.splitlines():
        key, _colon, value = (part.strip() for part in line.partition(":"))
        if not line.startswith(" "):
            section = key
        elif not key.startswith("#"):
            read = dump[section][key]
            read = read.get_secret_value() if key in ("ak", "sk") else read
            assert (f"{read:g}" if isinstance(read, float) else str(read or "")).removeprefix("https://") == value


@pytest.mark.parametrize(
    "saved",
    [
        CLASSIC.encode("utf-8-sig"),
        CLASSIC.encode("utf-16"),
        CLASSIC.replace("\n", "\r\n").encode(),
        CLASSIC.replace("login-a,", "login-a , ").encode(),
        CLASSIC.replace("login-a,hpc-[0001-0003]", "[login-a, 'hpc-[0001-0003]']").encode(),
        CLASSIC.replace("proxy-port:", "proxy-port: ''").replace("proxy-address:", "proxy-address: ~").encode(),
        CLASSIC.replace("cpu: 8", 'cpu: "8"  # 核数').encode(),
    ],
)
def test_files_as_people_save_them_read_the_same(saved):
    assert config_file.parse(saved) == config_file.parse(CLASSIC.encode())


def test_stable_nodes_take_lists_and_ranges():
    assert config_file.parse(CLASSIC.encode()).slurm.stable == {"login-a", "hpc-0001", "hpc-0002", "hpc-0003"}


def test_other_endpoints_follow_from_auto_scaling():
    result = settings(scaling={"endpoint": "as.cn-north-9.myhuaweicloud.com"})
    assert result.ecs_endpoint == "https://ecs.cn-north-9.myhuaweicloud.com"
    assert result.metric_endpoint == "https://ces.cn-north-9.myhuaweicloud.com"


@pytest.mark.parametrize("blank", ["", "''", "'  '", "null"])
def test_blank_keys_are_refused_by_name(blank):
    message = faults(CLASSIC.replace("ANACCESSKEY", blank).replace("aSecretKey", blank))
    assert message.splitlines() == [f"user.{key} is blank or missing; it is required" for key in ("ak", "sk")]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("scale-in-time", "scale_in_time", "slurm.scale_in_time is not a setting; did you mean slurm.scale-in-time?"),
        ("task:", "tasks:", "did you mean task?"),
        ("cpu: 8", "cpu: 8\n  cpu: 4", "repeats the key cpu of line"),
        ("cpu: 8", "cpu: four", "slurm.cpu is 'four'"),
        ("cpu: 8", "cpu：8", "line 38 has a full-width colon"),
        ("cpu: 8", "cpu: {a: 1}", "slurm.cpu must be a single value"),
        ("login-a,", "login-a，", "ASCII commas"),
        ("0001-0003", "1-99999999999", "more than 100000 nodes"),
        ("0001-0003]", "0001-0003", "slurm.stable-nodes"),
        ("delete-instance-limit: 5", "delete-instance-limit: 51", "less than or equal to 50"),
        ("list-instance-limit: 40", "list-instance-limit: 0", "as.list-instance-limit"),
        ("scale-in-time: 301", "scale-in-time: nan", "slurm.scale-in-time"),
        ("SITE.QUEUE", "SYS.AS", "Cloud Eye's own"),
        ("ecs.example.test", "ecs.{region}.myhuaweicloud.com", "ecs.endpoint"),
        ("ecs.example.test", "https://me:pass@ecs.test", "ecs.endpoint is '********@ecs.test'"),
        ("aSecretKey", '"\\U00110000"', "use single quotes"),
        ("proxy-address:", "proxy-address: proxy.test", "set the proxy's port exactly once"),
        ("  cpu: 8", "\tcpu: 8", "line 38 is not valid YAML"),
    ],
)
def test_a_fault_names_its_cause(old, new, expected):
    assert expected in faults(CLASSIC.replace(old, new))


def test_a_merge_key_is_applied():
    merged = CLASSIC.replace("  cpu: 8\n  memory: 1\n", "  <<: {cpu: 2, memory: 1}\n  cpu: 8\n")
    assert config_file.parse(merged.encode()) == config_file.parse(CLASSIC.encode())


def test_a_pool_can_take_the_keys_of_another_through_an_anchor():
    text = """
slurm: {variable-partition: burst}
pools:
  spot: &small {cpu: 4, features: avx, price: 1}
  steady: {<<: *small, price: 3}
"""
    pools = config_file.parse(text.encode(), offline=True).pools
    assert [(pool.cpu, pool.features, pool.price) for pool in pools.values()] == [(4, "avx", 1), (4, "avx", 3)]


@pytest.mark.parametrize("listen", ["off", "127.0.0.1:60000", "0.0.0.0:65535", "master:59", "'[::1]:61000'"])
def test_metrics_listen_reads_the_same_from_a_file_and_from_an_inventory(listen):
    text = f"{config_text()}daemon:\n  metrics-listen: {listen}\n"
    inventory = yaml.safe_load(text)
    from_file = config_file.parse(text.encode())
    assert from_file.daemon.metrics_listen == listen.strip("'")
    assert config_file.from_values(inventory) == config_file.parse(yaml.safe_dump(inventory).encode()) == from_file


@pytest.mark.parametrize("listen", ["127.0.0.1:65536", "9817", True])
def test_a_listen_address_that_cannot_work_is_refused(listen):
    assert "must be an address and a port up to 65535" in faults(config_text(daemon={"metrics_listen": listen}))


def test_a_fault_in_an_inventory_names_its_key_and_no_line():
    inventory = yaml.safe_load(config_text(slurm={"cpu": 0}))
    inventory["slurm"][7] = "a key that is a number"
    with pytest.raises(ConfigError) as caught:
        config_file.from_values(inventory)
    assert [fault.partition(";")[0].partition(":")[0] for fault in caught.value.faults] == [
        "slurm has an unknown key",
        "slurm.cpu is '0'",
    ]


def test_another_encoding_is_named():
    assert "not UTF-8" in faults(CLASSIC.encode("gbk"))


def test_huge_and_explosive_files_are_refused():
    assert "larger than 256 KiB" in faults(CLASSIC + "#" * 300_000)
    bomb = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    assert "an alias that repeats itself" in faults(bomb + CLASSIC.replace("login-a,hpc-[0001-0003]", "*a59"))
    assert "nested too deeply" in faults("[" * 5000)


@pytest.mark.parametrize(
    "line",
    ["sk: *{}", "sk: {} x", "sk:{}", "sk: '{}", "sk: [{}]", "sk: {}: x", "{}: x", "sk：{}", "sk: !{}! x", 'sk: "\\{}"'],
)
def test_no_message_quotes_a_key(line):
    assert SK[1:] not in faults(config_text().replace(f"sk: {SK}", line.format(SK)))


def test_secrets_are_masked_when_settings_are_shown():
    result = settings(user={"proxy_address": "p:1", "proxy_username": "me", "proxy_password": "hunter2"})
    assert not any(secret in repr(result) + result.model_dump_json() for secret in (SK, "hunter2"))


def test_a_file_of_another_user_is_not_obeyed(tmp_path, monkeypatch):
    path = tmp_path / "scalerConfig.yaml"
    path.write_text(config_text())
    if os.geteuid() == 0:
        os.chown(path, 12345, 12345)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 0)
    with pytest.raises(ConfigError, match="belongs to another user"):
        config_file.load(path)


@given(st.integers(0, len(CLASSIC)), st.integers(0, 5), st.text(max_size=6))
def test_any_typo_gives_settings_or_a_message(position, length, typed):
    try:
        result = config_file.parse((CLASSIC[:position] + typed + CLASSIC[position + length :]).encode())
    except ConfigError as error:
        result = error
    assert result.faults if isinstance(result, ConfigError) else result.slurm.cpu >= 1
