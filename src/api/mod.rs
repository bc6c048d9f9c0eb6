//! The bodies of the HTTP API, shared by the daemon and its clients.

mod nodes;
mod race;
mod refusal;
mod requests;
mod start;
mod usage;
mod views;
mod work;

pub use nodes::*;
pub use race::*;
pub use refusal::{Code, ProblemDetails, Refusal};
pub use requests::*;
pub use start::{Project, Say, Start, StartRace, task_id};
pub use usage::*;
pub use views::*;
pub use work::*;
