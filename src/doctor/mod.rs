//! Finds the CLIs, proves that they run, and says how to fix them.

mod discover;

pub use discover::{Found, locate};
