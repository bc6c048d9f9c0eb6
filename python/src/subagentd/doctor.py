"""The daemon's health report, and its agents. `models` says what holds for all replies."""

from datetime import datetime

from .models import Outage, Reply


class Program(Reply):
    state: str
    source: str
    path: str | None = None
    version: str | None = None
    output: str | None = None
    hint: str | None = None
    install: str | None = None


class Login(Reply):
    state: str
    source: str | None = None


class Capabilities(Reply):
    modes: list[str]
    default_mode: str
    approvals: bool
    cost: bool
    images: bool
    keep_alive: bool
    model: bool
    questions: bool
    resume: bool
    steer: bool
    usage: bool
    add_dirs: bool = False
    allow_tools: bool = False
    attach: bool = False
    commands: bool = False
    effort: bool = False
    fork: bool = False
    instructions: bool = False
    list_models: bool = False
    list_sessions: bool = False
    mcp_servers: bool = False
    native_schema: bool = False
    token_budget: bool = False


class Agent(Program):
    name: str
    protocol: str
    ready: bool
    login: Login
    capabilities: Capabilities
    outage: Outage | None = None
    retry_at: datetime | None = None
    warnings: list[str]


class Agents(Reply):
    agents: list[Agent]
    default_agent: str | None = None


class DoctorTool(Program):
    name: str
    purpose: str | None = None


class Registered(Reply):
    agent: str
    file: str
    enabled: bool
    project: str | None = None


class DoctorMcpServer(Reply):
    name: str
    target: str
    registered: list[Registered]
    runtime_present: bool | None = None
    port_open: bool | None = None
    initialized: bool | None = None
    hint: str | None = None


class Capability(Reply):
    name: str
    ready: bool
    registered: list[str]
    verification: str
    purpose: str | None = None
    service_up: bool | None = None
    tool_available: bool | None = None
    hint: str | None = None


class SystemCheck(Reply):
    name: str
    ok: bool
    detail: str
    hint: str | None = None


class DoctorReport(Reply):
    ready: bool
    checked_at: datetime
    agents: list[Agent]
    tools: list[DoctorTool]
    mcp_servers: list[DoctorMcpServer]
    capabilities: list[Capability]
    system: list[SystemCheck]
    warnings: list[str]
