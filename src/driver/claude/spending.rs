//! What Claude Code has spent, sub-agents included.

use serde_json::Value;

use crate::task::Usage;

#[derive(Default)]
pub struct Spending {
    /// The process's total at the last result, for a version that reports only totals.
    total: Usage,
}

impl Spending {
    /// `total_cost_usd` is of no use: it spans resumes, but forgets what a killed process spent.
    pub fn since_last(&mut self, result: &Value) -> Usage {
        let since_total = self.total.advance_to(sum(&result["modelUsage"]));
        result.get("model_usage_since_last_result").map_or(since_total, sum)
    }
}

fn sum(models: &Value) -> Usage {
    let usages = models.as_object().into_iter().flatten().map(|(_, model)| Usage {
        input_tokens: ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"]
            .iter()
            .filter_map(|kind| model[kind].as_u64())
            .reduce(u64::saturating_add),
        output_tokens: model["outputTokens"].as_u64(),
        cost_usd: model["costUSD"].as_f64(),
    });
    usages.fold(Usage::default(), |sum, usage| sum + usage)
}
