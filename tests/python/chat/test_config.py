"""`chat.toml` as people write it."""

import pytest

from subagentd.chat.config import Config, ConfigError

CLEAN = 'progress = 5\n[telegram]\ntoken = "1:secret"\nadmins = ["42"]\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "chat.toml").write_bytes(text.encode(encoding))
        return Config.load(tmp_path / "chat.toml")

    return load


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace('["42"]', "[42]"),
        CLEAN.replace('["42"]', "42"),
        CLEAN.replace('"42"', '" \uff14\uff12 "'),
        CLEAN.replace('"1:secret"', '"1：secret "'),
        CLEAN.replace("5", '"5s"'),
    ],
)
def test_other_spellings_mean_the_same(load, text):
    assert load(text) == load(CLEAN)


def test_a_secret_may_be_a_variable(load, monkeypatch):
    monkeypatch.setenv("TELEGRAM_TOKEN", "1:secret")
    assert load(CLEAN.replace('token = "1:secret"', "")) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("admins", "admin"), "unknown key `admin`; did you mean `admins`"),
        (CLEAN + 'project = "app"', r"`project` belongs above the first \[table\]"),
        (CLEAN.replace('token = "1:secret"', ""), "or the variable TELEGRAM_TOKEN"),
        (CLEAN.replace("1:secret", "1:secret and more"), "`telegram.token`: is empty, or has"),
        (CLEAN.replace('"42"', "“42”"), "line 4"),
        (CLEAN.replace('["42"]', '"42, 43"'), "more than one id"),
        (CLEAN.replace('"42"', '"@someone"'), "is no Telegram id"),
        (CLEAN.replace("5", '"soon"'), "'soon' is no duration"),
        (CLEAN.replace("5", "true"), "`progress`: Input should be a valid number"),
        (CLEAN.replace("5", "inf"), "`progress`: Input should be a finite number"),
        (CLEAN + 'api = "http://localhost:port"', "`telegram.api`: .* is no URL"),
        ('[wecom]\nbot_id = "a"\nsecret = "b"\nca_file = "ca.pem"', "there is no /.*/ca.pem"),
        ('mode = "yolo"', "`mode`: Input should be 'read-only'"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_shown(load, text, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        load(text)
    assert "1:secret" not in str(raised.value)


def test_another_encoding_is_named(load):
    with pytest.raises(ConfigError, match="not in UTF-8"):
        load("# 项目\n" + CLEAN, "gbk")
