//! The bodies of the HTTP API, shared by the daemon and its clients.

mod refusal;
mod requests;
mod start;
mod views;
mod work;

pub use refusal::{Code, ProblemDetails, Refusal};
pub use requests::*;
pub use start::{Project, Say, Start, task_id};
pub use views::*;
pub use work::*;
