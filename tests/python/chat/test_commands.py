"""The commands. Those that no adapter has a part in run on one platform, the quickest."""

import json
import re
import uuid

import pytest
from harness import eventually
from rig import commit, git
from stand_ins import ADMIN, USER
from stand_ins.base import Said

once = pytest.mark.only("feishu")
COMMANDS = """new stop status tasks switch project agent model mode diff merge race usage
    resume allow deny whoami help"""


def test_status_stop_and_new_in_any_spelling(gateway, daemon, chat):
    assert set(re.findall(r"/(\w+)", chat.reply_to("/HELP", "/whoami").text)) == {*COMMANDS.split()}
    chat.say(f"RUN echo bu''sy\nRUN {daemon.gate()}")
    eventually("work", lambda: any("until" in str(it["activity"]) for it in daemon.tasks()))
    assert "busy" in chat.reply_to("／Status", "app · full").text
    chat.reply_to(" /stop ", "Stopped")
    assert daemon.tasks()[0]["reason"] == "requested"
    chat.reply_to("/New SAY afresh", "afresh")
    assert len(daemon.tasks()) == 2


def test_the_bot_answers_in_the_users_language(unlaunched, chat):
    del unlaunched.config["language"]
    unlaunched.launch()
    chat.reply_to("SAY hello", "Cost: $0.25")
    assert "已完成" in chat.reply_to("SAY 你好", "费用：$0.50").text
    chat.reply_to("／帮助", "/stop 停止任务")


@once
def test_a_slip_is_no_prompt_and_a_path_is_no_command(gateway, chat):
    chat.reply_to("/stauts", "Did you mean /status?")
    chat.reply_to("/new修复", "Did you mean /new 修复?")
    for command in ("/status", "/stop", "/diff", "/merge"):
        chat.reply_to(command, "Nothing has been started")
    chat.reply_to("/allow", "Nothing waits")
    chat.reply_to("/etc/hosts is broken", "heard:\n/etc/hosts is broken")


@once
def test_a_keyboards_punctuation_does_not_make_a_command_a_prompt(gateway, daemon, chat):
    for command in ("/stop.", "/停止。", "/status？", "/merge! "):
        chat.reply_to(command, "Nothing has been started")
    chat.reply_to("/新建：SAY afresh", "Cost")
    assert [it["title"] for it in daemon.tasks()] == ["SAY afresh"]
    chat.reply_to("/status.json is broken", "heard:\n/status.json is broken")


@pytest.mark.only("wecom")
def test_a_mention_at_the_end_is_no_argument(gateway, daemon, chat):
    for text in ("/new @Bot", "/new@Bot\N{FOUR-PER-EM SPACE}"):
        count = len(chat.shown)
        pushed = chat.message(Said(chat.number(), ADMIN, chat.group(), "", mentions_bot=True))
        pushed["body"]["text"]["content"] = text
        chat.deliver(pushed)
        assert "starts afresh" in chat.shows("", after=count).text
    assert daemon.tasks() == []


@once
def test_tasks_are_listed_and_switched(gateway, daemon, chat):
    chat.reply_to("RUN echo first >note", "Cost")
    chat.reply_to("/new RUN echo second >note", "Cost")
    assert re.search(r"second >note ◀\n.*\n.*first >note", chat.reply_to("/tasks", "/switch").text)
    chat.reply_to("/switch 2", "now go to: RUN echo first")
    chat.reply_to("RUN cat note\nSAY it is", "first\nit is")
    chat.reply_to("/switch 9", "There is no 9")
    chat.reply_to(f"/switch {daemon.tasks()[0]['task_id'][:8]}", "Only an admin", user=USER)


@once
def test_a_chat_that_loses_its_task_to_another_starts_afresh(gateway, daemon, chat):
    chat.reply_to("SAY mine", "Cost", user=USER)
    chat.reply_to("/tasks all", "SAY mine")
    chat.reply_to("/switch 1", "now go to")
    chat.reply_to("SAY still mine", "still mine", user=USER)
    assert [it["conversation"] for it in daemon.tasks()] == [
        f"feishu:oc_{ADMIN}",
        f"feishu:oc_{USER}",
    ]


@once
def test_project_agent_model_and_mode_are_picked_by_number_or_name(gateway, daemon, chat):
    chat.reply_to("/project", "app ◀")
    chat.reply_to("/project nowhere", "There is no nowhere")
    chat.reply_to("/project 2", "Project: notes")
    chat.reply_to("/agent", "scripted ◀")
    chat.reply_to("/agent OTHER", "Agent: other")
    chat.reply_to("/model", "large (Large)")
    chat.reply_to("/model 2", "Model: large")
    chat.reply_to("FLAGS", "--model=large")
    chat.reply_to("/model small", "Model: small")
    chat.reply_to("/mode Read-Only", "Mode: read-only")
    chat.reply_to("FLAGS", "--model=small")
    (task,) = daemon.tasks()
    assert (task["project"], task["agent"], task["mode"]) == ("notes", "other", "read-only")


@once
def test_resume_goes_on_in_a_terminals_session(gateway, daemon, chat):
    session, cwd = uuid.uuid4(), str(daemon.project)
    transcripts = daemon.root / "user/.claude/projects" / re.sub(r"[^A-Za-z0-9]", "-", cwd)
    transcripts.mkdir(parents=True)
    said = {"type": "user", "cwd": cwd, "message": {"content": "Make jam"}}
    (transcripts / f"{session}.jsonl").write_text(json.dumps(said) + "\n")
    chat.reply_to("/resume", "Make jam")
    chat.reply_to("/resume 1", "goes on in that session")
    chat.reply_to("FLAGS", f"--resume={session}")
    assert daemon.tasks()[0]["cwd"] == cwd


@once
def test_an_old_button_does_not_merge_newer_work(gateway, daemon, chat):
    old = chat.reply_to("RUN echo >seen", "Cost")
    chat.reply_to("RUN echo >unseen", "Changed files: 2")
    chat.press(old, "Merge")
    chat.shows("has gone on since")
    assert git(daemon.project, "ls-files") == "README\n"
    chat.reply_to("/merge squash", "Merged into main")
    assert git(daemon.project, "ls-files").split() == ["README", "seen", "unseen"]


@once
def test_a_conflict_can_be_handed_to_the_agent(gateway, daemon, chat):
    chat.reply_to("RUN echo theirs >README", "Cost")
    commit(daemon.project, "README", "ours\n")
    refusal = chat.reply_to("/merge", "Not merged")
    assert "README" in refusal.text
    chat.press(refusal, "Have the agent resolve it")
    assert "conflict" in chat.shows("heard:").text
    chat.reply_to("RUN echo both >README", "Cost")
    chat.reply_to("/merge", "Merged into main")
    assert (daemon.project / "README").read_text() == "both\n"


@once
def test_the_daemons_refusal_is_shown_and_a_deleted_task_is_replaced(unlaunched, daemon, chat):
    unlaunched.config["agent"] = "nobody"
    unlaunched.launch()
    assert "nobody" in chat.reply_to("hello", "Refused").text
    chat.reply_to("/agent scripted", "Agent")
    chat.reply_to("SAY one", "Cost")
    daemon.cli("rm", daemon.tasks()[0]["task_id"])
    chat.reply_to("SAY two", "two")


@once
def test_usage_shows_a_user_the_task_and_an_admin_the_ledger(gateway, chat):
    chat.reply_to("/usage", "Nothing has been counted", user=USER)
    for user in (USER, ADMIN):
        chat.reply_to("SAY hello", "Cost", user=user)
    assert "Total" not in chat.reply_to("/usage", "Cost: $0.25", user=USER).text
    chat.reply_to("/usage today", "Only an admin", user=USER)
    assert "Cost: $0.25" in chat.reply_to("/usage", "scripted: $0.50 · turns 2 · tokens 220").text
    chat.reply_to("/Usage by Project 30d", "All tasks (30d)\napp: $0.50")
    chat.reply_to("/usage lately", "must be a duration")


@pytest.mark.only("slack")
def test_slack_has_one_slash_command_for_all(gateway, chat):
    chat.slash("whoami", ADMIN)
    chat.shows("an admin")
    chat.slash("/status", ADMIN)
    chat.shows("Nothing has been started")
    chat.slash("fix the failing test", ADMIN)
    chat.shows("\nfix the failing test")
