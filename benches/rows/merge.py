"""A worktree and a merge in a large repository, beside git alone."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

from ..lab import Lab, medians
from ..supervisors import Subagentd
from ..table import Line, compare
from .common import OURS


def merge(lab: Lab) -> Iterator[Line]:
    """In a repository of 50,000 small files. Our worktree is timed from the call to the task's
    first instruction. Each merge brings one uncommitted new file into a branch that has moved; git
    alone runs `add --all`, `commit` and `merge`. Ours and git's take turns.
    """
    with Subagentd(lab) as ours:
        numbers, tasks, trees = count(), list[str](), list[str]()

        def shell(script: str) -> None:
            subprocess.run(["bash", "-ec", script], cwd=ours.project, env=ours.env, check=True)

        def timed(work: Callable[[], object]) -> float:
            began = time.time()
            work()
            return (time.time() - began) * 1000

        def rest() -> None:
            # Git reads again every file that is as new as its index.
            os.sync()
            time.sleep(min(1.1, lab.sizes.settle_seconds))

        def our_worktree() -> float:
            rest()
            began = time.time()
            task = ours.post(f"echo $EPOCHREALTIME; echo > new{next(numbers)}", "?wait=120")
            tasks.append(task["task_id"])
            return (float(task["final"]) - began) * 1000

        def gits_worktree() -> float:
            rest()
            trees.append(f"tree{next(numbers)}")
            return timed(lambda: shell(f"git worktree add -q ../{trees[-1]}"))

        def move_on(tree: Path) -> None:
            # Both sides begin with a fresh index, as an agent that looks at its work leaves it.
            shell(f"git -C {tree} status -s > /dev/null")
            shell(f"echo {next(numbers)} > moved; git add moved; git commit -qm moved")
            rest()
            shell("git status -s")

        def our_merge() -> float:
            task = tasks.pop()
            move_on(ours.tasks / task / "workspace")
            return timed(lambda: ours.http.call(f"/v1/tasks/{task}/merge", {}))

        def gits_merge() -> float:
            tree = trees.pop()
            (ours.root / tree / tree).write_text("new\n")
            move_on(ours.root / tree)
            commit = f"(cd ../{tree}; git add --all; git commit -qm work)"
            return timed(lambda: shell(f"{commit}; git merge -q --no-edit {tree}"))

        for number in range(lab.sizes.repository_files):
            file = ours.project / f"d{number // 100}" / f"f{number}"
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"line {number}\n" * 20)
        shell(
            "git init -qb main; git config user.name bench; git config user.email bench@localhost;"
            "git config gc.auto 0; git add .; git commit -qm first; git gc -q"
        )
        rest()
        shell("git status -s")
        ours.options["worktree"] = True
        for what, factor, measures in (
            ("A worktree", 1.2, (our_worktree, gits_worktree)),
            ("A merge", 1.5, (our_merge, gits_merge)),
        ):
            own, gits = medians(lab.sizes.rounds, *measures)
            verdict = compare(own, "≤", factor, gits, "git alone")
            yield Line(f"{what} in a large repository, ms", {OURS: own}, verdict)
