"""The stand-in's front end, before instances that hold each request until the test lets it go."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from lab.azure.front_end import IN_TURN, ONE_QUEUE, SWITCH, FrontEnd
from lab.web import Request, Response, serve
from lab.workspace import wait_for


class Deployment:
    """Two instances, each with a concurrency of one."""

    def __init__(self, stack, way):
        self.started, self.answers = queue.SimpleQueue(), []
        self.released = {name: threading.Event() for name in "abcde"}
        self.pool = stack.enter_context(ThreadPoolExecutor(6))
        ports = [stack.enter_context(serve(lambda request, n=number: self.hold(n, request))) for number in (1, 2)]
        stack.callback(self.release, "abcde")
        settings = {"requestTimeout": "PT3M", "maxQueueWait": "PT0S", "maxConcurrentRequestsPerInstance": 1}
        properties = {"endpointComputeType": "Managed", "requestSettings": settings}
        document = {"properties": {**properties, "environmentVariables": {SWITCH: way}}}
        self.front_end = FrontEnd(document, ports, self.answers.append)

    def hold(self, instance, request):
        self.started.put((request.body.decode(), instance))
        self.released[request.body.decode()].wait()
        return Response(200)

    def send(self, name):
        return self.pool.submit(self.front_end.score, Request("POST", "/", {"content-type": "a/b"}, name.encode()))

    def admit(self, name):
        before = self.front_end.in_progress
        sent = self.send(name)
        wait_for(f"request {name}", lambda: self.front_end.in_progress > before, interval=0.005)
        return sent

    def release(self, names):
        for name in names:
            self.released[name].set()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.mark.parametrize(("way", "next_served"), [(ONE_QUEUE, "c"), (IN_TURN, "d")])
def test_the_limit_is_the_deployments_and_the_switch_decides_who_gets_a_free_instance(stack, way, next_served):
    deployment = Deployment(stack, way)
    first = [(deployment.admit(name), deployment.started.get())[1] for name in "ab"]
    waiting = [deployment.admit(name) for name in "cd"]
    assert (first, deployment.send("e").result().status) == ([("a", 1), ("b", 2)], 429)
    deployment.release("b")
    assert deployment.started.get() == (next_served, 2)
    deployment.release("acd")
    assert [sent.result().status for sent in waiting] == [200, 200]
    assert (deployment.answers[0].status, deployment.answers[0].model_status) == (429, None)


def test_an_update_fails_no_request(stack):
    old, new = Deployment(stack, ONE_QUEUE), Deployment(stack, ONE_QUEUE)
    under_way = old.admit("a")
    handing_over = old.pool.submit(old.front_end.hand_over, new.front_end)
    old.release("b")
    new.release("b")
    wait_for("the hand-over", lambda: old.send("b").result() and new.answers, interval=0.005)
    assert not handing_over.done()
    old.release("a")
    handing_over.result()
    assert under_way.result().status == 200
