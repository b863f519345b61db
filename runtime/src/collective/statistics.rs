//! What each strategy has done on this rank.
//!
//! The counts live in the process, so a snapshot takes them back with it and no replayed call counts
//! twice. The notebook only gets a copy, for `undying inspect`.

use undying_log::Notebook;
use undying_protocol::notes::{Effort, Usage};

#[derive(Default)]
pub(crate) struct Statistics {
    pub rows: Vec<Usage>,
    /// The notebook has every row's name.
    is_published: bool,
}

impl Statistics {
    pub(super) fn row(&mut self, operation: &str, strategy: &str) -> usize {
        let is_same = |row: &Usage| row.operation == operation && row.strategy == strategy;
        self.rows.iter().position(is_same).unwrap_or_else(|| {
            let (operation, strategy) = (operation.into(), strategy.into());
            self.rows.push(Usage { operation, strategy, effort: Effort::default() });
            self.is_published = false;
            self.rows.len() - 1
        })
    }

    #[inline(always)]
    pub(super) fn add(&mut self, row: usize, effort: Effort, notebook: Notebook) {
        let total = &mut self.rows[row].effort;
        *total += Effort { calls: 1, ..effort };
        // A process that goes on from an image may find its notebook empty.
        if !(self.is_published && notebook.update_usage(row, *total)) {
            self.publish(notebook);
        }
    }

    /// Takes a checkpoint's counts. Rows keep their places, since the prologue's plans name them.
    pub fn restore(&mut self, saved: Vec<Usage>) {
        for usage in saved {
            let row = self.row(&usage.operation, &usage.strategy);
            self.rows[row] = usage;
        }
        self.is_published = false;
    }

    #[cold]
    pub fn publish(&mut self, notebook: Notebook) {
        notebook.publish_usage(&self.rows);
        self.is_published = true;
    }
}
