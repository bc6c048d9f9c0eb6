"""An agent that speaks just enough of Claude's protocol to ask a question and repeat the answer."""

import json
import sys


def say(**line):
    print(json.dumps(line), flush=True)


for line in map(json.loads, sys.stdin):
    if line["type"] == "user":
        say(type="command_lifecycle", command_uuid=line["uuid"], state="started")
        question = {"question": "Which colour?", "options": [{"label": "Red"}, {"label": "Blue"}]}
        request = {"subtype": "can_use_tool", "tool_name": "AskUserQuestion", "tool_use_id": "call"}
        request["input"] = {"questions": [question]}
        say(type="control_request", request_id="question", request=request)
    elif line["type"] == "control_response":
        (answer,) = line["response"]["response"]["updatedInput"]["answers"].values()
        say(type="result", subtype="success", is_error=False, result=f"{answer} it is")
