//! A queue for each origin. Each queue's order is fixed; which is served first depends on timing.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Queues<T> {
    by_origin: Vec<VecDeque<T>>,
    len: usize,
    /// Where a search starts, so that no origin starves.
    next: usize,
}

impl<T> Queues<T> {
    pub fn new(origins: usize) -> Queues<T> {
        Queues { by_origin: (0..origins).map(|_| VecDeque::new()).collect(), len: 0, next: 0 }
    }

    pub fn push(&mut self, origin: usize, item: T) {
        self.by_origin[origin].push_back(item);
        self.len += 1;
    }

    pub fn pop(&mut self, origin: usize) -> Option<T> {
        let item = self.by_origin[origin].pop_front()?;
        (self.len, self.next) = (self.len - 1, origin + 1);
        Some(item)
    }

    pub fn of(&self, origin: usize) -> &VecDeque<T> {
        &self.by_origin[origin]
    }

    /// The item at `index`, after lengthening the queue as far as that.
    pub fn reach(&mut self, origin: usize, index: usize) -> &mut T
    where
        T: Default,
    {
        while self.by_origin[origin].len() <= index {
            self.push(origin, T::default());
        }
        &mut self.by_origin[origin][index]
    }

    /// The first origin, in turn, that has items and is ready.
    pub fn find(&self, is_ready: impl Fn(usize) -> bool) -> Option<usize> {
        let origins = if self.len == 0 { 0 } else { self.by_origin.len() };
        (self.next..origins)
            .chain(0..self.next.min(origins))
            .find(|&origin| !self.by_origin[origin].is_empty() && is_ready(origin))
    }
}
