"""The script language: a prompt tells the model what to do.

A script is the last run of consecutive lines like these in the newest user text that has any:

    SAY: text           say this
    THINK: text         think this
    WAIT: path          hold the reply, at this point, until the file exists
    FAIL: name [path]   answer with an error of refusals.py; with a path, only until that exists
    END: how            end the reply early: at the token limit (`length`), by a content `filter`,
                        or with the connection `cut`
    RUN: command        call the CLI's shell tool
    SPAWN: command      the same, in the background
    ESCALATE: command   the same, asking to leave the CLI's sandbox
    READ: path          call its tool for reading a file
    WRITE: path         call its tool for writing a file, with the content "hello\\n"
    ASK: question       call its tool for asking the user, with the options Red and Blue
    TOOL: name {json}   call the tool whose name is, or ends with, `name`

Each call ends a reply, and the next request goes on from the line after it. A call for which the
CLI offers no tool is left out. A script that ends with a call says "RESULT: {{result}}". Once a
script is over, or if there is none, the model says "HEARD: {{heard}}".

If the CLI tries again after an END, it gets the lines that follow, or with none the same reply.
`FAIL: image` holds for the rest of the conversation, and only for a request that has an image.

These are replaced in a line:

    {{result}}          the last tool result, or NO_TOOL
    {{results}}         all results since the script, as a JSON list
    {{match:REGEX}}     the first group of REGEX, in the newest result that matches
    {{told:REGEX}}      the same, in any text since the script
    {{heard}}           what the user has said since the script
    {{earlier}}         what every SAY line before this script said, as a JSON list
    {{images}}          the media types of all images received, as a JSON list
    {{model}}           the model that was asked for

The server's place in a script is the number of results that follow it. Its only state is how often
it has given a reply that has an END.
"""

import json
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tools
from conversation import Call, CutError, Entry, Part, Parts, Request, Text, Thought

LINE = rf"^(SAY|THINK|WAIT|FAIL|END|{'|'.join(tools.VERBS)}): ?(.*)$"
SCRIPT = re.compile(rf"(?:{LINE}\n?)+", re.MULTILINE)
PLACEHOLDER = re.compile(r"\{\{(\w+)(?::(.+?))?\}\}")


@dataclass(frozen=True)
class Step:
    verb: str
    argument: str


class Reply:
    """The model's next move in a conversation."""

    def __init__(self, request: Request, attempts: Counter[str]) -> None:
        self.request = request
        self.attempts = attempts
        self.before = ""
        self.since: list[Entry] = request.entries
        script = self._find_script()
        self.results = [entry.text for entry in self.since if entry.kind == "result"]
        self.steps = [Step(s.verb, self._expand(s.argument)) for s in self._next_steps(script)]

    def failure(self) -> str | None:
        """The name of the error to fail with, if any."""
        entries = self.request.entries
        if any(e.kind == "image" for e in entries) and any(
            "FAIL: image" in e.text for e in entries
        ):
            return "image"
        for step in self.steps:
            if step.verb == "FAIL" and step.argument != "image":
                name, _, until = step.argument.partition(" ")
                if not (until and Path(until).exists()):
                    return name
        return None

    def is_cut(self) -> bool:
        return Step("END", "cut") in self.steps

    def parts(self) -> Parts:
        ends = (step.argument for step in self.steps if step.verb == "END")
        return Parts(self._parts(), next((end for end in ends if end != "cut"), None))

    def _parts(self) -> Iterator[Part]:
        for step in self.steps:
            if step.verb == "SAY":
                yield Text(step.argument)
            elif step.verb == "THINK":
                yield Thought(step.argument)
            elif step.verb == "WAIT":
                while not Path(step.argument).exists():
                    time.sleep(0.02)
            elif step == Step("END", "cut"):
                raise CutError
            elif call := self._call(step):
                yield call

    def _call(self, step: Step) -> Call | None:
        return tools.call(step.verb, step.argument, self.request.tools)

    def _find_script(self) -> list[Step]:
        entries = self.request.entries
        for index, entry in reversed(list(enumerate(entries))):
            if entry.kind == "user" and (found := list(SCRIPT.finditer(entry.text))):
                earlier = [each.text for each in entries[:index] if each.kind == "user"]
                self.before = "\n".join([*earlier, entry.text[: found[-1].start()]])
                self.since = entries[index + 1 :]
                return [Step(*line) for line in re.findall(LINE, found[-1][0], re.MULTILINE)]
        return []

    def _next_steps(self, script: list[Step]) -> list[Step]:
        if not self.request.tools:
            # The CLI wants something for itself, such as a title.
            return [Step("SAY", "{}" if self.request.wants_json else "Untitled")]
        replies: list[list[Step]] = [[]]
        for step in script:
            replies[-1].append(step)
            if tools.offered(step.verb, step.argument, self.request.tools):
                replies.append([])
        if script and script[-1].verb in tools.VERBS:
            replies[-1].append(Step("SAY", "RESULT: {{result}}"))

        kinds = [entry.kind for entry in self.since if entry.kind in ("assistant", "result")]
        place = len(self.results)
        if place < len(replies) and any(step.verb == "END" for step in replies[place]):
            return self._attempt(replies[place])
        answered = place == len(replies) - 1 and kinds[-1:] == ["assistant"]
        if not script or answered or place >= len(replies):
            return [Step("SAY", "HEARD: {{heard}}")]
        return replies[place]

    def _attempt(self, steps: list[Step]) -> list[Step]:
        """The steps up to the first END, then those up to the second, and so on."""
        attempts: list[list[Step]] = [[]]
        for step in steps[:-1]:
            attempts[-1].append(step)
            if step.verb == "END":
                attempts.append([])
        attempts[-1].append(steps[-1])
        self.attempts[repr(steps)] += 1
        return attempts[min(self.attempts[repr(steps)], len(attempts)) - 1]

    def _expand(self, argument: str) -> str:
        return PLACEHOLDER.sub(lambda found: self._value(found[1], found[2]), argument)

    def _value(self, name: str, pattern: str | None) -> str:
        if name in ("match", "told") and pattern:
            texts = self.results if name == "match" else [entry.text for entry in self.since]
            matches = (re.search(pattern, text) for text in reversed(texts))
            return next((found[1] for found in matches if found), "NO_MATCH")
        # The CLIs add context of their own as user text, wrapped in tags.
        heard = [e.text for e in self.since if e.kind == "user" and not e.text.startswith("<")]
        return {
            "result": self.results[-1] if self.results else "NO_TOOL",
            "results": json.dumps(self.results),
            "heard": "\n".join(heard),
            "earlier": json.dumps(re.findall(r"SAY: ?(.*)", self.before)),
            "images": json.dumps([e.text for e in self.request.entries if e.kind == "image"]),
            "model": self.request.model,
        }[name]
