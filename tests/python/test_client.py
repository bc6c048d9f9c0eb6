"""Both clients against the real daemon. The async one is driven through a blocking wrapper."""

import asyncio
import inspect
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
import rig
from harness import Server, eventually, free_port

import subagentd
from subagentd import AsyncClient, Client, attachment, events, verify_webhook
from subagentd.models import Deleted


class Blocking:
    def __init__(self, *arguments, **options):
        self._client, self._runner = AsyncClient(*arguments, **options), asyncio.Runner()

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return self._items(result) if inspect.isasyncgen(result) else self._runner.run(result)

        return call

    def _items(self, stream):
        async def following():
            return await anext(stream, None)

        return iter(lambda: self._runner.run(following()), None)

    def close(self):
        self.aclose()
        self._runner.close()


@pytest.fixture(params=[Client, Blocking])
def kind(request):
    return request.param


@pytest.fixture
def daemon(tmp_path):
    with rig.daemon_with_projects(tmp_path) as daemon:
        yield daemon


@pytest.fixture
def client(kind, daemon, monkeypatch):
    monkeypatch.setenv("SUBAGENTD_HOME", str(daemon.home))
    with closing(kind()) as client:
        yield client


class Lossy:
    """A proxy that passes the first request on, and drops the reply."""

    def __init__(self, daemon):
        self.listener, self.connections = socket.create_server(("127.0.0.1", 0)), 0
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.target = "127.0.0.1", int(daemon.url.rpartition(":")[2])
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(self.target)
                self.connections += 1
                for pair in [(near, far, False), (far, near, self.connections == 1)]:
                    threading.Thread(target=self.carry, args=pair, daemon=True).start()

    def carry(self, source, sink, drops):
        with suppress(OSError), source:
            while (data := source.recv(65536)) and not drops:
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


def test_a_task_goes_from_start_to_merge(client, daemon):
    prompt = "RUN echo hi >'a b#?.txt'; echo out >$SUBAGENTD_ARTIFACTS/r\nSAY one\u2028line"
    options = {"worktree": True, "artifacts": True, "metadata": {"chat": "a=b&c"}}
    task_id = client.start(prompt, project="app", mode="ask", **options).task_id
    (request,) = client.wait(task_id).requests
    client.answer(task_id, request.request_id, decision="allow")
    seen = list(client.events(task_id))
    assert [event.seq for event in seen] == list(range(1, len(seen) + 1))
    assert [it.final for it in seen if isinstance(it, events.TurnEndEvent)] == ["one\u2028line"]

    task = client.wait(task_id)
    assert (task.status, task.check.state, task.usage.cost_usd) == ("success", "passed", 0.25)
    assert [it.path for it in client.changes(task_id).files] == ["a b#?.txt"]
    assert b"+hi" in client.diff(task_id, path="a b#?.txt")
    assert client.workspace_file(task_id, "a b#?.txt") == b"hi\n"
    assert client.artifact(task_id, "r") == b"out\n"
    assert "".join(client.follow_stdout(task_id)) == client.stdout(task_id)
    assert len(client.tasks(metadata={"chat": "a=b&c"}).tasks) == 1
    assert client.tasks(metadata={"chat": "other"}).tasks == []
    assert client.merge(task_id).commit == rig.git(daemon.project, "rev-parse", "HEAD").strip()


def test_a_conversation_takes_files_and_settings(client):
    key = "a chat/with:marks"
    sent = client.say(key, "see", attachments=[attachment("a.txt", b"")], wait=60)
    assert "a.txt is d41d8cd9" in sent.final
    assert client.update(sent.task_id, model="large").model == "large"
    assert "--model=large" in client.say(key, "FLAGS", wait="1m").final
    assert client.conversation(key).turn == 2
    client.forget_conversation(key)
    assert client.prune(keep=0).tasks == [sent.task_id]


def test_a_race_is_won_and_its_cost_is_counted(client):
    prompt = "RUN echo $AGENT >by; [ $AGENT = other ] || echo >broken"
    race = client.start_race(prompt, ["scripted", "other"], project="app", pick="smallest", wait=60)
    assert (race.winner, race.entries[1].diff.insertions) == (race.tasks[1], 1)
    assert client.races().races == [client.race(race.race_id)] == [client.stop_race(race.race_id)]
    assert client.usage(since="1d", by="project").rows[0].cost_usd == 0.5


def test_a_task_outlasts_an_outage_but_not_its_budget(client):
    options = {"fallback": ["other"], "budget": {"cost_usd": 0.2}}
    task_id = client.start("LIMIT scripted\nSAY done", **options).task_id
    seen = list(client.events(task_id))
    (outage,) = [it for it in seen if isinstance(it, events.OutageEvent)]
    assert (outage.outage.agent, outage.resumes) == ("scripted", [1])
    assert [it.agent for it in seen if isinstance(it, events.TurnEndEvent)] == ["scripted", "other"]
    with pytest.raises(subagentd.OverBudgetError, match="budget"):
        client.send(task_id, "more")


def test_it_reads_what_the_daemon_says_of_itself(client):
    assert [it.name for it in client.projects().projects] == ["app", "notes", "spare"]
    assert client.agents().default_agent == "scripted"
    assert [it.id for it in client.agent_models("scripted").models] == ["small", "large"]
    assert {it.name for it in client.doctor().agents} == {"other", "scripted", "shell"}
    assert client.markdown(["*a*"]).html == ["<p><em>a</em></p>\n"]
    assert "# EOF" in client.metrics()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGUSR2])
def test_streams_resume_after_a_restart_with_no_gap_or_repeat(client, daemon, how):
    script = f"echo one; {daemon.gate()}; echo two"
    task_id, seen = client.start(script, agent="shell").task_id, []
    for event in client.events(task_id):
        seen.append(event)
        if isinstance(event, events.TextEvent) and "one" in event.text:
            daemon.end(how)
            daemon.open()
            restart = threading.Thread(target=daemon.launch)
            restart.start()
    restart.join()
    assert [event.seq for event in seen] == list(range(1, client.status(task_id).seq + 1))
    assert seen[-1].status == "success"


def test_the_stream_of_all_tasks_tells_of_changes_and_deletions(client, daemon):
    with ThreadPoolExecutor() as threads:
        stream = client.watch()
        first = threads.submit(next, stream)
        eventually(
            "a change", lambda: daemon.call(daemon.shell("true") + "?wait=1m") and first.done()
        )
    daemon.cli("rm", task_id := first.result().task_id)
    assert next(it for it in stream if isinstance(it, Deleted)).task_id == task_id


def test_a_wait_that_runs_out_is_no_error(client, daemon):
    task = client.start(daemon.gate(), agent="shell")
    assert not client.wait(task.task_id, timeout=0.05).is_done
    assert client.stop(task.task_id).status == "stopped"


def test_only_a_call_with_a_key_is_repeated(kind, daemon):
    with closing(Lossy(daemon)) as proxy, closing(kind(proxy.url, daemon.token)) as client:
        task = client.start("true", agent="shell")
        assert (proxy.connections, len(daemon.tasks())) == (2, 1)
    with closing(Lossy(daemon)) as proxy, closing(kind(proxy.url, daemon.token)) as client:
        with pytest.raises(subagentd.UnreachableError):
            client.stop(task.task_id)
        assert proxy.connections == 1


def test_errors_have_types_and_name_their_cause(kind, client, daemon):
    with pytest.raises(subagentd.InvalidRequestError, match="nobody") as raised:
        client.start("hello", agent="nobody")
    assert (raised.value.status, raised.value.code) == (400, "unknown_agent")
    with pytest.raises(subagentd.InvalidRequestError, match="worktree"):
        client.start("hello", wroktree=True)
    with pytest.raises(subagentd.NotFoundError):
        client.status("0123456789")
    client.start("SAY one", idempotency_key="mine")
    with pytest.raises(subagentd.ConflictError):
        client.start("SAY two", idempotency_key="mine")
    with closing(kind(token="wrong")) as other, pytest.raises(subagentd.AuthError):
        other.tasks()
    with closing(kind(f"http://127.0.0.1:{free_port()}")) as other:  # noqa: SIM117
        with pytest.raises(subagentd.UnreachableError, match="cannot reach"):
            other.tasks()


def test_the_token_does_not_go_to_the_address_of_a_dead_daemon(client, daemon):
    daemon.end(signal.SIGKILL)
    with pytest.raises(subagentd.UnreachableError, match="no daemon is running"):
        client.tasks()
    daemon.launch()


def test_a_webhook_is_verified_and_typed(daemon):
    received = []
    with closing(
        Server(lambda _, __, headers, body: (200, received.append((body, headers))))
    ) as sink:
        daemon.shell("echo 世界", webhook={"url": sink.url})
        body, headers = eventually("a webhook", lambda: received)[0]
    secret = (daemon.home / "webhook-secret").read_text()
    hook = verify_webhook(body, headers, secret)
    assert (hook.type, hook.data.event.final) == ("task.turn_end", "世界\n")
    for forged in [(body + b" ", headers, secret), (body, {}, secret), (body, headers, "other")]:
        with pytest.raises(subagentd.WebhookError):
            verify_webhook(*forged)


def test_an_event_of_a_later_release_is_still_an_event():
    fields = {"type": "novel", "seq": 1, "turn": 1, "time": "2030-01-01T00:00:00Z", "more": 2}
    event = events.parse_event(fields)
    assert (type(event), event.more) == (events.Event, 2)
