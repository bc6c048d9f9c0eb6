//! Figures for Prometheus. They are counted from the tasks that are kept, so a restart does not
//! reset them and no request pays for them; deleting tasks lowers them, so they are gauges.

use std::sync::{Arc, atomic::AtomicU64};

use axum::{extract::State, response::Response};
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::reply::untrusted;
use crate::{
    api::{Code, Refusal},
    daemon::{Caller, Daemon, Kind},
    task::Status,
};

type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

/// Get metrics for Prometheus
///
/// Over the tasks that the token sees; a read-only token sees all.
#[utoipa::path(get, path = "/metrics", tag = "Daemon",
    responses((status = 200, description = "OpenMetrics text", body = String, content_type = "application/openmetrics-text")))]
pub async fn metrics(
    State(daemon): State<Arc<Daemon>>,
    caller: Caller,
) -> Result<Response, Refusal> {
    let mut registry = Registry::with_prefix("subagentd");
    let mut gauges = |name, help| {
        let family = Gauges::default();
        registry.register(name, help, family.clone());
        move |labels: &[(&'static str, &dyn ToString)], amount: f64| {
            // The encoder writes label values as they are.
            let escape = |value: String| value.replace(['\\', '"', '\n'], "_");
            let labels =
                labels.iter().map(|(name, value)| (*name, escape(value.to_string()))).collect();
            family.get_or_create(&labels).inc_by(amount);
        }
    };
    let tasks = gauges("tasks", "Tasks by agent and status");
    let errors = gauges("task_errors", "Tasks in error by agent and reason");
    let tokens = gauges("tokens", "Tokens used by the tasks that are kept");
    let cost = gauges("cost_usd", "Cost of the tasks that are kept");
    let denials = gauges("denials", "Requests denied in the tasks that are kept");
    let queue_age = gauges("queue_age_seconds", "How long the oldest queued task has waited");
    gauges("max_running", "Tasks that may run at once")(
        &[],
        daemon.config.max_running.get() as f64,
    );
    gauges("damaged_tasks", "Task directories that cannot be read")(
        &[],
        daemon.damaged_count() as f64,
    );
    gauges("start_time_seconds", "When the daemon started")(
        &[],
        daemon.started_at.micros() as f64 / 1e6,
    );

    for (agent, _) in daemon.config.profiles() {
        for status in [Status::Queued, Status::Running, Status::Waiting, Status::Idle] {
            tasks(&[("agent", &agent), ("status", &status)], 0.0);
        }
    }
    let (sums, queued_since) = daemon.totals(&caller);
    for (Kind { agent, status, reason, knows, .. }, sum) in sums {
        let agent = ("agent", &agent as &dyn ToString);
        tasks(&[agent, ("status", &status)], sum.tasks);
        if let (Status::Error, Some(reason)) = (status, reason) {
            errors(&[agent, ("reason", &reason)], sum.tasks);
        }
        let [input, output, dollars] = [0, 1, 2].map(|it| knows[it].then_some(sum.spent[it]));
        for (direction, count) in [("input", input), ("output", output)] {
            count.inspect(|count| tokens(&[agent, ("direction", &direction)], *count));
        }
        dollars.inspect(|dollars| cost(&[agent], *dollars));
        denials(&[agent], sum.denials);
    }
    queue_age(&[], queued_since.map_or(0.0, |time| time.age().as_secs() as f64));

    let mut text = String::new();
    encode(&mut text, &registry)
        .map_err(|_| Code::Internal.because("cannot encode the metrics"))?;
    Ok(untrusted("application/openmetrics-text; version=1.0.0; charset=utf-8", text))
}
