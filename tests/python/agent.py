"""An agent that speaks just enough of Claude Code's protocol. Each line of a prompt is a step:

    RUN command    asks for the command, and runs it
    ASK            asks a question, with the options Red and Blue
    SAY text       says this
    READ path      says what the file holds
    FLAGS          says how it was started
    LIMIT name     fails as if it were rate limited, if it is the agent of this name

Its first argument is its name, which commands have as $AGENT.
A prompt with none of these is said back, with a digest of each file that it names.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

SPENT = {"scripted": {"inputTokens": 100, "outputTokens": 10, "costUSD": 0.25}}
MODELS = [{"value": "small", "displayName": "Small"}, {"value": "large", "displayName": "Large"}]
resumed = (it.removeprefix("--resume=") for it in sys.argv if it.startswith("--resume="))
session = next(resumed, str(uuid.uuid4()))
prompts = []
os.environ["AGENT"] = sys.argv.pop(1)


def emit(**line):
    print(json.dumps(line), flush=True)


def take_line():
    """Returns the reply to a request, if the line is one."""
    line = json.loads(sys.stdin.readline() or sys.exit())
    if line["type"] == "control_response":
        return line["response"]["response"]
    if line["type"] == "user":
        prompts.append(line)
    elif line["request"]["subtype"] == "end_session":
        sys.exit()
    else:
        reply = {"subtype": "success", "request_id": line["request_id"]}
        emit(type="control_response", response={**reply, "response": {"models": MODELS}})
    return None


def ask(tool, **fields):
    call = str(uuid.uuid4())
    use = {"type": "tool_use", "id": call, "name": tool, "input": fields}
    emit(type="assistant", message={"id": call, "content": [use]})
    request = {"subtype": "can_use_tool", "tool_name": tool, "tool_use_id": call, "input": fields}
    emit(type="control_request", request_id=call, request=request)
    while not (reply := take_line()):
        pass
    return call, reply


def step(verb, argument):
    match verb:
        case "RUN":
            call, reply = ask("Bash", command=argument)
            if reply["behavior"] != "allow":
                return f"denied: {reply['message']}"
            output = subprocess.check_output(["bash", "-c", argument], text=True)
            result = {"type": "tool_result", "tool_use_id": call, "content": output}
            emit(type="user", message={"content": [result]})
            return output.strip()
        case "ASK":
            options = [{"label": "Red"}, {"label": "Blue"}]
            _, reply = ask(
                "AskUserQuestion", questions=[{"question": "Which?", "options": options}]
            )
            return f"{next(iter(reply['updatedInput']['answers'].values()))} it is"
        case "READ":
            return Path(argument).read_text()
        case "FLAGS":
            return f"flags: `{' '.join(sys.argv[1:])}`"
    return argument


def echo(prompt):
    files = map(Path, re.findall(r"/\S+/attachments/.+", prompt))
    digests = (f"{it.name} is {hashlib.md5(it.read_bytes()).hexdigest()}" for it in files)
    return "\n".join(["heard:", "````", prompt, *digests, "````"])


while True:
    while not prompts:
        take_line()
    line = prompts.pop(0)
    prompt = next(it["text"] for it in line["message"]["content"] if it["type"] == "text")
    emit(type="command_lifecycle", command_uuid=line["uuid"], state="started")
    emit(type="system", subtype="init", session_id=session)
    if f"LIMIT {os.environ['AGENT']}" in prompt.splitlines():
        error = {"is_error": True, "result": "API Error: 429", "api_error_status": 429}
        emit(type="result", subtype="success", **error)
        continue
    steps = re.findall(r"^(RUN|ASK|SAY|READ|FLAGS)\b ?(.*)$", prompt, re.MULTILINE)
    answer = "\n".join(filter(None, [step(*it) for it in steps])) if steps else echo(prompt)
    result = {"subtype": "success", "is_error": False, "result": answer or "nothing to say"}
    emit(type="result", **result, model_usage_since_last_result=SPENT)
