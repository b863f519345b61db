//! A key-value space, in which each key is put once.

use std::collections::HashMap;

use crate::{MAX_KEY, MAX_VALUE};

/// With the limits on keys and values, this bounds a space at about a gigabyte.
const MAX_ENTRIES: usize = 1 << 20;

/// A rank, in one run of its program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Author {
    pub rank: u32,
    /// How many of its programs have finalized.
    pub era: u32,
    /// How often it has initialised.
    pub life: u32,
}

struct Entry {
    value: Vec<u8>,
    /// `None` for the server's own.
    author: Option<Author>,
    was_read: bool,
}

/// Why a request failed, as one word of the protocol.
pub type Refusal = &'static str;

#[derive(Default)]
pub struct Space(HashMap<Vec<u8>, Entry>);

impl Space {
    pub fn preset(&mut self, key: &str, value: String) {
        self.0.insert(key.into(), Entry { value: value.into(), author: None, was_read: false });
    }

    /// A restarted rank may put a key again: with the same value, or with any if nobody has read it.
    pub fn put(&mut self, author: Author, key: &[u8], value: &[u8]) -> Result<(), Refusal> {
        if key.is_empty() || key.len() >= MAX_KEY {
            return Err("invalid_key");
        } else if value.len() > MAX_VALUE {
            return Err("value_too_long");
        } else if self.0.len() == MAX_ENTRIES {
            return Err("too_many_keys");
        }
        let mut was_read = false;
        if let Some(old) = self.0.get(key) {
            let first = old.author.ok_or("duplicate_key")?;
            let is_restart = first.rank == author.rank && first.life < author.life;
            let is_repeat = is_restart && (old.value == value || !old.was_read);
            if !is_repeat && first.era >= author.era {
                return Err("duplicate_key");
            }
            was_read = is_repeat && old.was_read;
        }
        self.0.insert(key.into(), Entry { value: value.into(), author: Some(author), was_read });
        Ok(())
    }

    pub fn get(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        let entry = self.0.get_mut(key)?;
        entry.was_read = true;
        Some(entry.value.clone())
    }

    pub fn remove(&mut self, key: &[u8]) -> Result<(), Refusal> {
        self.0.remove(key).map(drop).ok_or("key_not_found")
    }
}
