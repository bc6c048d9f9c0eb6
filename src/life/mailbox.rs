//! The order of messages. None overtakes another.

use std::collections::VecDeque;

use crate::task::{MessageId, When};

/// Holds ids only; the texts stay in the inbox until they are needed.
#[derive(Debug, Default)]
pub struct Mailbox {
    held: VecDeque<(MessageId, When)>,
    /// Given to the driver, which owes a receipt. Each is one prompt, named by its first id.
    handed: Vec<Vec<MessageId>>,
    /// The last message that has had its interrupt. Those up to it make the next turn together.
    interrupted_for: MessageId,
}

impl Mailbox {
    /// Stands for a message that the machine itself has written. It is in no inbox and no event.
    pub const OWN: MessageId = 0;

    pub fn hold(&mut self, id: MessageId, when: When) {
        self.held.push_back((id, when));
    }

    /// Makes the machine's own message the next turn, unless an interrupt comes first.
    pub fn hold_own(&mut self) {
        self.held.push_front((Self::OWN, When::Next));
    }

    pub fn own_is_next(&self) -> bool {
        self.held.front().is_some_and(|(id, _)| *id == Self::OWN)
    }

    pub fn has_held(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn awaits_receipt(&self) -> bool {
        !self.handed.is_empty()
    }

    /// Whether a held message wants the turn ended. It gets that once.
    pub fn take_interrupt(&mut self) -> bool {
        let mut wanting = self.held.iter_mut().filter(|(_, when)| *when == When::Interrupt);
        let Some(last) = wanting.next_back().map(|(id, _)| *id) else { return false };
        for (_, when) in self.held.iter_mut().filter(|(id, _)| *id <= last) {
            *when = When::Next;
        }
        self.interrupted_for = last;
        true
    }

    /// The next message, if it may join a running turn.
    pub fn hand_over_steer(&mut self) -> Option<Vec<MessageId>> {
        // An interrupt that comes late hands back the very message that it was for.
        if self.handed.iter().flatten().any(|id| *id <= self.interrupted_for) {
            return None;
        }
        let (id, _) = self.held.pop_front_if(|(_, when)| *when == When::Now)?;
        self.handed.push(vec![id]);
        Some(vec![id])
    }

    /// The messages of the next turn: one, unless they may be joined and an interrupt is behind.
    pub fn hand_over_turn(&mut self, may_join: bool) -> Option<Vec<MessageId>> {
        let mut ids = vec![self.held.pop_front()?.0];
        let last = self.interrupted_for;
        while let Some((id, _)) = self.held.pop_front_if(|(id, _)| may_join && *id <= last) {
            ids.push(id);
        }
        if ids.len() > 1 {
            ids.retain(|id| *id != Self::OWN);
        }
        self.handed.push(ids.clone());
        Some(ids)
    }

    /// The messages of a prompt whose receipt has come.
    pub fn receive(&mut self, prompt: MessageId) -> Vec<MessageId> {
        let position = self.handed.iter().position(|ids| ids.first() == Some(&prompt));
        position.map(|position| self.handed.remove(position)).unwrap_or_default()
    }

    /// Holds messages again that the agent did not get.
    pub fn put_back(&mut self, ids: Vec<MessageId>) {
        self.held.extend(ids.into_iter().map(|id| (id, When::Next)));
        self.held.make_contiguous().sort_by_key(|(id, _)| *id);
    }

    /// Holds messages again that are to make one turn.
    pub fn put_back_together(&mut self, ids: Vec<MessageId>) {
        self.interrupted_for = ids.iter().copied().fold(self.interrupted_for, MessageId::max);
        self.put_back(ids);
    }

    pub fn take_handed(&mut self) -> Vec<MessageId> {
        std::mem::take(&mut self.handed).concat()
    }

    pub fn take_held(&mut self) -> Vec<MessageId> {
        self.held.drain(..).map(|(id, _)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steer_does_not_overtake_and_an_interrupt_takes_earlier_messages_along() {
        let mut mailbox = Mailbox::default();
        for (id, when) in [(2, When::Next), (3, When::Now), (4, When::Interrupt), (5, When::Next)] {
            mailbox.hold(id, when);
        }
        assert_eq!(mailbox.hand_over_steer(), None);
        assert!(mailbox.take_interrupt() && !mailbox.take_interrupt());
        mailbox.put_back(vec![1]);
        assert_eq!(mailbox.hand_over_turn(true), Some(vec![1, 2, 3, 4]));
        assert_eq!(mailbox.receive(1), [1, 2, 3, 4]);
        assert_eq!(mailbox.hand_over_turn(true), Some(vec![5]));
    }

    #[test]
    fn a_steer_waits_until_the_message_of_an_interrupt_is_received() {
        let mut mailbox = Mailbox::default();
        mailbox.hold(2, When::Interrupt);
        assert!(mailbox.take_interrupt());
        assert_eq!(mailbox.hand_over_turn(true), Some(vec![2]));
        mailbox.hold(3, When::Now);
        assert_eq!(mailbox.hand_over_steer(), None);
        mailbox.receive(2);
        assert_eq!(mailbox.hand_over_steer(), Some(vec![3]));
    }
}
