//! Claude Code's plan mode, in which it drafts a plan in a file of its own and then asks to go ahead.

use std::path::Path;

use serde_json::Value;

use super::tools::Call;
use crate::driver::json::Lenient;

/// Whether a call, as a hook is told of it, reads or writes the draft.
pub fn is_draft(call: &Call, hook: &Value) -> bool {
    // The transcript is `CONFIG/projects/PROJECT/ID.jsonl`, and the draft `CONFIG/plans/NAME.md`.
    let config = Path::new(hook["transcript_path"].text()).ancestors().nth(3);
    let (Some(config), Some(file)) = (config, call.file().map(Path::new)) else { return false };
    hook["permission_mode"] == "plan"
        && matches!(call.name, "Read" | "Write" | "Edit")
        && config.is_absolute()
        && file.parent() == Some(&config.join("plans"))
        && file.extension().is_some_and(|extension| extension == "md")
}
