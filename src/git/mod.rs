//! Worktrees and diffs, through the user's own `git`.
