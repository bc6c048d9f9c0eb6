//! What a CLI says that its driver has never heard of.

use std::collections::BTreeSet;

use super::{Action, Ending};
use crate::task::{Failure, Reason, text};

/// Gives one notice for each kind of message that is neither understood nor ignored on purpose.
#[derive(Debug, Default)]
pub struct Unknown(BTreeSet<String>);

impl Unknown {
    const MOST: usize = 20;

    pub fn report(&mut self, kind: &str, out: &mut Vec<Action>) {
        let kind = text::one_line(kind, 100);
        if !kind.is_empty() && self.0.len() < Self::MOST && self.0.insert(kind.clone()) {
            out.push(Action::Notice(format!("ignored a message of an unknown kind: {kind}")));
        }
    }
}

/// A turn that ends in a way that we do not know is not taken for a success.
pub fn ending(how: &str, out: &mut Vec<Action>) -> Ending {
    let message = format!("the CLI ended the turn for an unknown reason: {how}");
    out.push(Action::Notice(message.clone()));
    Ending::Failed(Failure::new(Reason::Protocol, message))
}
