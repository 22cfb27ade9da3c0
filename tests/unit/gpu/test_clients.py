"""The clients of Grafana, Prometheus and Kubernetes: which login they send, and how they report a failure."""

import json
from contextlib import ExitStack

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import ServiceError
from ansible_collections.mlfleet.ops.plugins.module_utils._common.masking import MASK
from ansible_collections.mlfleet.ops.plugins.module_utils._gpu.kube import Kube
from ansible_collections.mlfleet.ops.plugins.module_utils._gpu.prometheus import Prometheus
from ansible_collections.mlfleet.ops.plugins.module_utils._grafana.client import Grafana

from lab import web

TOKEN = "a-secret-token"
ANSWER = web.Response.json({"buildInfo": {"version": "12.4.0"}, "data": {"result": []}})


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda handle: f"http://127.0.0.1:{stack.enter_context(web.serve(handle))}"


@pytest.fixture
def call(tmp_path):
    def call(service, url, token=TOKEN):
        if service == "grafana":
            return Grafana({"url": url, "token": token}).version()
        if service == "prometheus":
            return Prometheus({"url": url, "token": token}).labels_of("up")
        kubeconfig = {
            "clusters": [{"name": "c", "cluster": {"server": url}}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
        return Kube(str(tmp_path / "kubeconfig"), "c").find("Node")

    return call


@pytest.mark.parametrize("service", ["grafana", "prometheus"])
def test_a_login_in_netrc_does_not_replace_the_token(service, serve, call, tmp_path, monkeypatch):
    netrc = tmp_path / ".netrc"
    netrc.write_text("machine 127.0.0.1 login someone password else\n")
    netrc.chmod(0o600)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NETRC", raising=False)
    sent = []

    def redirect_once(request):
        """Grafana's SDK reads ~/.netrc only when it follows a redirect."""
        sent.append(request.headers["authorization"])
        return web.Response(307, headers={"Location": "/moved"}) if len(sent) == 1 else ANSWER

    call(service, serve(redirect_once))
    assert sent == [f"Bearer {TOKEN}"] * 2


@pytest.mark.parametrize("service", ["grafana", "kubernetes"])
def test_a_token_that_the_server_quotes_is_masked(service, serve, call):
    url = serve(lambda request: web.Response.json({"message": f"{request.headers['authorization']} is denied"}, 403))
    with pytest.raises(ServiceError) as caught:
        call(service, url)
    assert caught.value.status == 403
    assert f"Bearer {MASK} is denied" in str(caught.value)


@pytest.mark.parametrize("service", ["grafana", "prometheus", "kubernetes"])
def test_a_token_that_the_http_library_quotes_is_masked(service, serve, call):
    with pytest.raises(ServiceError) as caught:
        call(service, serve(lambda _request: ANSWER), token="first-secret\nsecond-secret")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("service", ["grafana", "prometheus", "kubernetes"])
def test_the_status_is_none_only_if_no_answer_came(service, serve, call):
    with web.serve(lambda _request: ANSWER) as closed_port:
        url = serve(lambda _request: web.Response(500))
    for address, status in ((url, 500), (f"http://127.0.0.1:{closed_port}", None)):
        with pytest.raises(ServiceError, match=address) as caught:
            call(service, address)
        assert caught.value.status == status
