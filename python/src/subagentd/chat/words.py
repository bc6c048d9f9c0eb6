"""All that the bot says by itself, in English and Chinese. It is plain text, never markup."""

from dataclasses import dataclass

from .config import Language


@dataclass(frozen=True)
class Phrase:
    en: str
    zh: str

    def __call__(self, language: Language, /, **fields: object) -> str:
        return (self.zh if language == "zh" else self.en).format(**fields)


# A task's state
STATUS = {
    "queued": Phrase("⏳ Queued", "⏳ 排队中"),
    "running": Phrase("⏳ Working", "⏳ 处理中"),
    "waiting": Phrase("✋ Waiting for you", "✋ 等你回复"),
    "idle": Phrase("✅ Done", "✅ 已完成"),
    "success": Phrase("✅ Done", "✅ 已完成"),
    "error": Phrase("❌ Failed", "❌ 失败"),
    "stopped": Phrase("⏹ Stopped", "⏹ 已停止"),
}
CHECK = {
    "running": Phrase("Check: running", "检查：进行中"),
    "passed": Phrase("Check: passed", "检查：通过"),
    "failed": Phrase("Check: failed", "检查：未通过"),
}
REPAIRING = Phrase(
    "The check has failed, so the agent goes on.", "检查未通过，智能体正在继续修复。"
)
MINUTES = Phrase("{count} min", "{count} 分钟")
RUN_NUMBER = Phrase(" (run {count})", "（第 {count} 次）")
CHANGED = Phrase(
    "Changed files: {count} (+{added} -{removed})", "改动文件：{count} 个（+{added} -{removed}）"
)
AND_MORE = Phrase("and {count} more", "另有 {count} 个")
COST = Phrase("Cost: {usd}", "费用：{usd}")
TOKENS = Phrase("Tokens: {taken:,} in, {given:,} out", "Token：输入 {taken:,}，输出 {given:,}")
WARNING = Phrase("⚠ {text}", "⚠ {text}")
ARTIFACTS = Phrase("Files for you: {names}", "生成的文件：{names}")
DIFF = Phrase("Diff", "查看改动")
MERGE = Phrase("Merge", "合并")
TASK_GONE = Phrase("Task {task} has been deleted.", "任务 {task} 已被删除。")
CANNOT_FOLLOW = Phrase("Cannot follow task {task}: {why}", "无法跟进任务 {task}：{why}")

# Races
RACE = Phrase("Race {race}", "比赛 {race}")
WON = Phrase("🏆 {agent} has won.", "🏆 {agent} 获胜。")
NO_WINNER = Phrase(
    "No winner: none has changed a file and passed the check.",
    "无人获胜：没有智能体既改动了文件又通过了检查。",
)
SEE_ENTRIES = Phrase("/tasks lists the entries.", "用 /tasks 查看各个任务。")
RACING = Phrase(
    "A race is running, so that was not done. Send it again after the race, or after /stop.",
    "比赛进行中，该消息未执行。请在决出胜者后重发，或先用 /stop 停止比赛。",
)
RACE_TAKES = Phrase(
    "Name two or more agents and then the job, as in: /race {example} fix the failing test",
    "请先写两个或更多智能体，再写任务，例如：/race {example} 修复失败的测试",
)

# Spending
THIS_TASK = Phrase("This task", "当前任务")
NOTHING_SPENT = Phrase("Nothing has been counted.", "暂无用量。")
ALL_SINCE = Phrase("All tasks ({since})", "全部任务（{since}）")
TOTAL = Phrase("Total", "合计")
SUM = Phrase(
    "{name}: {usd} · turns {turns:,} · tokens {tokens:,}",
    "{name}：{usd} · {turns:,} 轮 · {tokens:,} Token",
)
UNPRICED = Phrase("Turns whose cost is not known: {count}", "费用未知的轮次：{count}")

# Requests
ALLOW_THIS = Phrase("Allow this?", "是否允许？")
ALLOW = Phrase("Allow", "允许")
ALWAYS_ALLOW = Phrase("Always allow", "始终允许")
DENY = Phrase("Deny", "拒绝")
TEXT_DENIES = Phrase(
    "Other text denies it, with your note.", "回复其他内容即为拒绝，并转告智能体。"
)
WRITE_ANSWER = Phrase("Choose, or write your answer.", "请选择，或直接回复答案。")
ANSWERED = Phrase("Answered: {answer}", "已回复：{answer}")
CLOSED = Phrase("This request is no longer open.", "该请求已结束。")
NOTHING_TO_APPROVE = Phrase("Nothing waits for an approval.", "没有等待批准的请求。")

# Sending
TYPE = Phrase("Reply {text} for: {to}", "回复 {text}：{to}")
CHOOSE = Phrase("Choose", "请选择")
REST_IN_FILE = Phrase("The whole text is in the file above.", "全文见上方文件。")
FILE_NOT_SENT = Phrase(
    "Cannot send {name} here: it is empty, too large, or was refused.",
    "无法发送 {name}：文件为空、过大或被平台拒绝。",
)
MESSAGE_REFUSED = Phrase(
    "The platform has refused a message, so it follows as a file.",
    "有一条消息被平台拒绝，改为以文件发送。",
)

# Receiving
DAEMON_AWAY = Phrase(
    "subagentd cannot be reached, or is busy. Your message is kept, and runs when it can.",
    "subagentd 暂时连不上或正忙。消息已保存，恢复后会自动处理。",
)
REFUSED = Phrase("Refused: {why}", "未能执行：{why}")
FAULT = Phrase("That failed inside the gateway; its log says why.", "网关内部出错，详情见日志。")
NOT_FETCHED = Phrase("Cannot fetch {name}: {why}", "无法获取 {name}：{why}")
QUOTED_MESSAGE = Phrase("the quoted message", "引用的消息")
TOO_LARGE = Phrase("a message's files may have 20 MiB in all", "一条消息的附件合计不能超过 20 MiB")
UNREADABLE = Phrase("I can read text, pictures and files.", "我只能处理文字、图片和文件。")
DELIVERY = {
    "steered": Phrase("Passed on to the agent.", "已转告智能体。"),
    "queued": Phrase("Queued for the next turn.", "已排入下一轮。"),
}

# Commands
HELP = Phrase(
    "Write what the agent should do. Later messages go to the same task.",
    "直接告诉智能体要做什么，后续消息会发给同一个任务。",
)
DID_YOU_MEAN = Phrase(
    "There is no /{typed}. Did you mean /{meant}?", "没有 /{typed} 命令，你是想用 /{meant} 吗？"
)
ADMINS_ONLY = Phrase("Only an admin may do that.", "只有管理员可以这样做。")
WHOAMI = Phrase(
    "You are {user}, {role}. This chat is {chat}.", "你是 {user}（{role}），本会话是 {chat}。"
)
ADMIN = Phrase("an admin", "管理员")
USER = Phrase("a user", "普通用户")
NO_TASK = Phrase("Nothing has been started here.", "这里还没有任务。")
AFRESH = Phrase("Your next message starts afresh.", "下一条消息将开始新任务。")
NOT_RUNNING = Phrase("Nothing is running.", "当前没有运行中的任务。")
SWITCH_HINT = Phrase("/switch NUMBER goes on with one of them.", "用 /switch 序号 切换任务。")
SWITCHED = Phrase("Your messages now go to: {title}", "已切换到：{title}")
NO_SUCH = Phrase(
    "There is no {name}. /{command} lists them.", "没有 {name}，可用 /{command} 查看列表。"
)
PICK_HINT = Phrase("/{command} NUMBER or NAME picks one.", "用 /{command} 序号或名称 进行选择。")
NONE_LISTED = Phrase("There are none to list.", "没有可列出的项目。")
NOT_READY = Phrase("{name} (not ready)", "{name}（不可用）")
PROJECT_SET = Phrase("Project: {name}", "项目：{name}")
AGENT_SET = Phrase("Agent: {name}", "智能体：{name}")
MODEL_SET = Phrase("Model: {name}", "模型：{name}")
MODE_SET = Phrase("Mode: {name}", "模式：{name}")
NO_AGENT = Phrase("Pick an agent first, with /agent.", "请先用 /agent 选择智能体。")
NO_PROJECT = Phrase("Pick a project first, with /project.", "请先用 /project 选择项目。")
RESUMED = Phrase(
    "Your next message goes on in that session, in the project's own directory.",
    "下一条消息将在项目目录中继续该会话。",
)
NO_CHANGES = Phrase("Nothing has changed.", "没有改动。")
MERGING = Phrase("⏳ Merging", "⏳ 正在合并")
MERGED = Phrase("✅ Merged into {branch} as {commit}.", "✅ 已合并到 {branch}（{commit}）。")
NOT_MERGED = Phrase("❌ Not merged: {why}", "❌ 未合并：{why}")
MOVED_ON = Phrase(
    "The task has gone on since that message. Use the newest Merge, or /merge.",
    "该任务之后又有新进展，请使用最新的“合并”按钮或 /merge。",
)
RESOLVE = Phrase("Have the agent resolve it", "让智能体解决")
RESOLVING = Phrase(
    "The agent is resolving the conflict. Merge again when it is done.",
    "智能体正在解决冲突，完成后请再次合并。",
)
MERGE_ENDED = Phrase("The merge has ended; see below.", "合并已结束，结果见下。")
ALLOW_TAKES = Phrase(
    "Not allowed yet: /allow takes no word but always.",
    "尚未批准：/allow 后面只能跟 always 或“始终”。",
)
MERGE_TAKES = Phrase(
    "/merge takes squash or resolve, not {word}.",
    "/merge 只接受 squash 或 resolve，不接受 {word}。",
)
