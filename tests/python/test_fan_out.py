from fan_out import fan_out
from harness import Daemon

# Neither of the first two can end before the other has begun.
AGENTS = """
[agents.left]
protocol = "text"
command = ["bash", "-c", ": >left; until [ -e right ]; do sleep 0.02; done; echo left; cat"]
[agents.right]
protocol = "text"
command = ["bash", "-c", ": >right; until [ -e left ]; do sleep 0.02; done; echo right; cat"]
[agents.broken]
protocol = "text"
command = ["bash", "-c", "exit 7"]
"""


def test_agents_work_at_once_and_a_failure_costs_no_other_answer(tmp_path, monkeypatch):
    with Daemon(tmp_path, AGENTS) as daemon:
        monkeypatch.setenv("SUBAGENTD_URL", daemon.url)
        monkeypatch.setenv("SUBAGENTD_TOKEN", daemon.token)
        agents = ["left", "right", "broken", "unknown"]
        answers = fan_out("hello", agents, cwd=str(daemon.project), timeout="1m")
    assert [answers["left"], answers["right"]] == ["left\nhello", "right\nhello"]
    assert answers["broken"].startswith("error: ")
    assert "7" in answers["broken"]
    assert answers["unknown"].startswith("refused: ")
