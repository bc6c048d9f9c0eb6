//! What Claude Code has spent, sub-agents included.
//!
//! Only a `result` has the true figures. Until then, tokens are added up from the model's messages,
//! and the cost is asked for after each of them.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::control;
use crate::{
    driver::{Action, json::Lenient},
    task::Usage,
};

pub const ASK_COST: &str = "get_session_cost";

#[derive(Default)]
pub struct Spending {
    /// The process's total at the last result, for a version that reports only totals.
    total: Usage,
    /// The model's messages since then, by id.
    messages: HashMap<String, Usage>,
    /// The one that is coming in pieces.
    streaming: String,
    pub watches_cost: bool,
    /// The session's cost at the last result. That of a resumed one is unknown at first.
    cost_before: Option<f64>,
    cost_since: Option<f64>,
}

impl Spending {
    pub fn new(is_resumed: bool) -> Self {
        Self { cost_before: (!is_resumed).then_some(0.0), ..Self::default() }
    }

    /// `total_cost_usd` spans resumes, but forgets what a killed process spent.
    pub fn since_last(&mut self, result: &Value) -> Usage {
        self.messages.clear();
        (self.cost_before, self.cost_since) = (result["total_cost_usd"].as_f64(), None);
        let since_total = self.total.advance_to(sum(&result["modelUsage"]));
        result.get("model_usage_since_last_result").map_or(since_total, sum)
    }

    pub fn piece(&mut self, event: &Value, out: &mut Vec<Action>) {
        match event["type"].text() {
            "message_start" => {
                event["message"]["id"].text().clone_into(&mut self.streaming);
                self.messages.insert(self.streaming.clone(), tokens(&event["message"]["usage"]));
            }
            "message_delta" => self.count(self.streaming.clone(), &event["usage"], out),
            _ => {}
        }
    }

    /// A sub-agent's message comes only whole, once for each of its blocks.
    pub fn message(&mut self, message: &Value, out: &mut Vec<Action>) {
        if message["id"] != self.streaming && tokens(&message["usage"]).tokens() > 0 {
            self.count(message["id"].text().to_owned(), &message["usage"], out);
        }
    }

    fn count(&mut self, id: String, usage: &Value, out: &mut Vec<Action>) {
        let (known, new) = (self.messages.entry(id).or_default(), tokens(usage));
        known.input_tokens = known.input_tokens.max(new.input_tokens);
        known.output_tokens = known.output_tokens.max(new.output_tokens);
        known.cached_input_tokens = known.cached_input_tokens.max(new.cached_input_tokens);
        out.push(self.so_far());
        self.ask_cost(out);
    }

    pub fn ask_cost(&self, out: &mut Vec<Action>) {
        out.extend(self.watches_cost.then(|| control(&json!({"subtype": ASK_COST}))));
    }

    /// The reply is text for people, whose first amount is the session's cost. The one reply in
    /// figures, to `get_usage`, makes Claude call its maker's service each time.
    pub fn cost_told(&mut self, reply: &Value, out: &mut Vec<Action>) {
        let amount = |text: &str| text.split_once('$')?.1.split_whitespace().next()?.parse().ok();
        let Some(total): Option<f64> = amount(reply["text"].text()) else { return };
        let before = *self.cost_before.get_or_insert(total);
        if !self.messages.is_empty() {
            self.cost_since = Some((total - before).max(0.0));
            out.push(self.so_far());
        }
    }

    fn so_far(&self) -> Action {
        let tokens = self.messages.values().copied().sum();
        Action::SpentSoFar(Usage { cost_usd: self.cost_since, ..tokens })
    }
}

/// `names` are those of new input, cached input, input that is being cached, and output.
fn read(usage: &Value, names: [&str; 4]) -> Usage {
    let [new, cached, caching, output_tokens] = names.map(|name| usage[name].as_u64());
    let input_tokens = [new, cached, caching].into_iter().flatten().reduce(u64::saturating_add);
    let cost_usd = usage["costUSD"].as_f64();
    Usage {
        input_tokens,
        output_tokens,
        cost_usd,
        cached_input_tokens: cached,
        cost_estimated: false,
    }
}

fn tokens(usage: &Value) -> Usage {
    read(
        usage,
        ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens"],
    )
}

fn sum(models: &Value) -> Usage {
    let names = ["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens"];
    models.as_object().into_iter().flatten().map(|(_, model)| read(model, names)).sum()
}
