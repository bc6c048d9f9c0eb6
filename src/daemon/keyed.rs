//! A lock, or a few places, for each key. Work under one key never waits for another's.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::Semaphore;

use super::lock;

#[derive(Debug)]
pub struct Keyed {
    places: usize,
    keys: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Keyed {
    pub fn new(places: usize) -> Self {
        Self { places, keys: Mutex::default() }
    }

    /// Waits for a place, in order of arrival, and holds it until the result is dropped.
    pub async fn enter(&self, key: &str) -> impl Send + use<> {
        self.semaphore(key).acquire_owned().await
    }

    fn semaphore(&self, key: &str) -> Arc<Semaphore> {
        let mut keys = lock(&self.keys);
        keys.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            // Unused keys are forgotten when the table would otherwise grow.
            if keys.len() == keys.capacity() {
                keys.retain(|_, semaphore| semaphore.strong_count() > 0);
            }
            let semaphore = Arc::new(Semaphore::new(self.places));
            keys.insert(key.to_owned(), Arc::downgrade(&semaphore));
            semaphore
        })
    }
}
