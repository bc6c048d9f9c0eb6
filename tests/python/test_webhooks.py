"""Webhooks, as the reference library of Standard Webhooks sees them."""

import base64
import signal
from contextlib import closing

import pytest
from harness import Server, eventually, free_port
from standardwebhooks import Webhook, WebhookVerificationError

KEY = bytes(range(200, 232))
ENCODED = f"whsec_{base64.b64encode(KEY).decode()}"


class Receiver(Server):
    def __init__(self, port=0, status=200):
        self.status, self.received = status, []
        super().__init__(self.answer, port)

    def answer(self, method, path, headers, body):
        status = self.status
        self.received.append((body, dict(headers)))
        return status, {}

    def verified(self, secret):
        return [Webhook(secret).verify(*delivery) for delivery in self.received]

    def until(self, kind, secret=ENCODED):
        """The webhooks so far, once one of this kind is among them."""
        eventually(kind, lambda: kind in types(self.verified(secret)))
        return self.verified(secret)

    def ids(self):
        return [headers["webhook-id"] for _, headers in self.received]


def types(hooks):
    return [hook["type"] for hook in hooks]


@pytest.fixture
def receiver():
    with closing(Receiver()) as receiver:
        yield receiver


@pytest.mark.parametrize(
    ("given", "known"), [(ENCODED, ENCODED), ("plain words 密", "plain words 密".encode())]
)
def test_a_tasks_own_secret_signs_its_webhooks(daemon, receiver, given, known):
    daemon.shell("echo 'héllo 世界'", webhook={"url": receiver.url, "secret": given})
    turn_end, finished = receiver.until("task.finished", known)
    assert turn_end["data"]["event"]["final"] == "héllo 世界\n"
    assert finished["data"]["task"]["status"] == "success"
    with pytest.raises(WebhookVerificationError):
        receiver.verified((daemon.home / "webhook-secret").read_text().strip())


def test_the_homes_secret_signs_the_others_also_after_a_restart(daemon, receiver):
    secret = (daemon.home / "webhook-secret").read_text().strip()
    daemon.end(signal.SIGTERM)
    daemon.launch()
    daemon.shell("true", webhook={"url": receiver.url})
    assert types(receiver.until("task.finished", secret)) == ["task.turn_end", "task.finished"]


def test_requests_and_progress_are_signed_too(daemon, receiver):
    webhook = {"url": receiver.url, "secret": ENCODED, "progress": "50ms"}
    task = daemon.shell(f"echo up >made; {daemon.gate()}", mode="ask", webhook=webhook)
    (asked,) = (it for it in receiver.until("task.request") if it["type"] == "task.request")
    daemon.call(f"{task}/requests/{asked['data']['event']['request_id']}", {"decision": "allow"})
    receiver.until("task.progress")
    daemon.open()
    assert receiver.until("task.finished")[-1]["data"]["task"]["status"] == "success"
    assert len(set(receiver.ids())) == len(receiver.ids())


def test_a_receiver_that_was_down_gets_everything_in_order(daemon):
    port = free_port()
    task = daemon.shell("echo one", webhook={"url": f"http://127.0.0.1:{port}", "secret": ENCODED})
    eventually("the failure to show", lambda: "webhook" in str(daemon.call(task)["warnings"]))
    daemon.call(f"{task}?wait=1m")
    daemon.call(f"{task}/send?wait=1m", {"message": "echo two"})
    with closing(Receiver(port)) as receiver:
        eventually("both turns", lambda: len(receiver.received) == 4)
    hooks = receiver.verified(ENCODED)
    assert types(hooks) == ["task.turn_end", "task.finished"] * 2
    assert [hook["data"]["event"]["final"] for hook in hooks[::2]] == ["one\n", "two\n"]
    eventually("the warning to go", lambda: not daemon.call(task)["warnings"])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGUSR2, signal.SIGTERM])
def test_a_refused_webhook_comes_again_with_its_id_after_a_restart(daemon, receiver, how):
    receiver.status = 500
    daemon.shell("true", webhook={"url": receiver.url, "secret": ENCODED})
    receiver.until("task.turn_end")
    daemon.end(how)
    receiver.status = 200
    daemon.launch()
    *attempts, _ = receiver.until("task.finished")
    assert len(attempts) >= 2
    assert set(types(attempts)) == {"task.turn_end"}
    assert len(set(receiver.ids()[:-1])) == 1


def test_a_task_that_ends_while_the_daemon_is_dead_is_reported(daemon, receiver):
    webhook = {"url": receiver.url, "secret": ENCODED}
    task = daemon.shell(f"echo up; {daemon.gate()}; exit 3", webhook=webhook)
    eventually("it to start", lambda: daemon.call(task)["stdout_tail"])
    daemon.end(signal.SIGKILL)
    daemon.open()
    eventually("it to end", lambda: not daemon.processes())
    daemon.launch()
    _, finished = receiver.until("task.finished")
    assert finished["data"]["task"]["exit_code"] == 3
