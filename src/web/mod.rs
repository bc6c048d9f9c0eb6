//! The dashboard.

pub fn routes() -> crate::http::Routes {
    crate::http::Routes::new()
}
