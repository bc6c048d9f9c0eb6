"""The chat gateway: an ordinary client of the daemon, with one adapter for each platform.

    platform ─► inbox ─► commands ─► daemon ─► follow ─► outbox ─► platform
                  └────────────── store (SQLite) ───────────┘

Each step commits what it has done together with the work for the next, so the process may be
killed anywhere. A step that is run again finds its calls to the daemon harmless to repeat.
"""
