//! Hosts and their slots, from `--hosts` or a host file, as Hydra or Open MPI spells them.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;

use crate::{Error, MAX_HOSTS, MAX_SLOTS, excerpt, names, number};

const MAX_FILE: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    pub name: String,
    pub slots: u32,
    /// The most ranks that it takes when the job has more than there are slots.
    pub most: u32,
}

/// Each host once, in the order in which they were first named.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostList {
    pub(crate) hosts: Vec<Host>,
    /// By name in lower case.
    index: HashMap<String, usize>,
    /// How many names it was given, repeats included.
    mentions: usize,
}

fn slot_count(text: &str) -> Result<u32, Error> {
    number(text).filter(|&count| count <= MAX_SLOTS).ok_or_else(|| {
        Error(format!("{} is not a number of slots from 0 to {MAX_SLOTS}", excerpt(text)))
    })
}

/// Splits `a:2`, but not an IPv6 address.
fn split_slots(word: &str) -> (&str, Option<&str>) {
    match word.rsplit_once(':') {
        Some((name, slots)) if !names::is_ipv6(word) && !word.ends_with(']') => (name, Some(slots)),
        _ => (word, None),
    }
}

/// Takes out the spaces around the signs in `a : 2` and `slots = 2`.
fn tighten(entry: &str) -> String {
    let around = |text: &str, sign| text.split(sign).map(str::trim).collect::<Vec<_>>().join(sign);
    around(&around(entry, "="), ":")
}

impl HostList {
    pub fn read(path: &Path) -> Result<HostList, Error> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
            .map_err(|error| Error(format!("cannot read the host file {path:?}: {error}")))?;
        if bytes.len() as u64 > MAX_FILE {
            return Err(Error(format!("the host file {path:?} is larger than 16 MiB")));
        }
        HostList::from_file(&bytes).map_err(|error| error.at(format!("the host file {path:?}")))
    }

    fn from_file(bytes: &[u8]) -> Result<HostList, Error> {
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n");
        let mut list = HostList::default();
        for (line, number) in text.split(['\n', '\r']).zip(1..) {
            let entries = line.split('#').next().unwrap_or(line);
            list.add_entries(entries).map_err(|error| error.at(format!("line {number}")))?;
        }
        list.unless_empty()
    }

    fn unless_empty(self) -> Result<HostList, Error> {
        if self.hosts.is_empty() { Err(Error("it names no host".into())) } else { Ok(self) }
    }

    fn add_entries(&mut self, entries: &str) -> Result<(), Error> {
        names::split_list(entries).try_for_each(|entry| self.add_entry(&tighten(entry)))
    }

    fn add_entry(&mut self, entry: &str) -> Result<(), Error> {
        let mut words = entry.split_whitespace();
        let (pattern, slots) = split_slots(words.next().unwrap_or_default());
        let (mut slots, mut most, mut user) = (slots.map(slot_count).transpose()?, None, None);
        for word in words {
            let (key, value) = word.split_once('=').unwrap_or(("", word));
            let was_set = match key.to_ascii_lowercase().as_str() {
                "slots" | "cpu" | "count" => slots.replace(slot_count(value)?).is_some(),
                "max_slots" | "max-slots" => most.replace(slot_count(value)?).is_some(),
                "user" | "username" => user.replace(value).is_some(),
                _ => {
                    let word = excerpt(word);
                    return Err(Error(format!("{word} is not slots=N, max_slots=N or user=NAME")));
                }
            };
            if was_set {
                return Err(Error(format!("{} gives {key} twice", excerpt(entry))));
            }
        }
        let slots = slots.or(most).unwrap_or(1);
        if most.is_some_and(|most| most < slots) {
            return Err(Error(format!("{} has more slots than max_slots", excerpt(entry))));
        }
        for name in names::expand_pattern(pattern)? {
            let name = user.map_or_else(|| name.clone(), |user| format!("{user}@{name}"));
            names::check(&name)?;
            let most = most.unwrap_or(if slots == 0 { 0 } else { u32::MAX });
            self.add(Host { name, slots, most })?;
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, host: Host) -> Result<(), Error> {
        self.mentions += 1;
        if self.hosts.len() == MAX_HOSTS || self.mentions > MAX_SLOTS as usize {
            return Err(names::too_many());
        }
        let place = *self.index.entry(host.name.to_ascii_lowercase()).or_insert(self.hosts.len());
        match self.hosts.get_mut(place) {
            Some(known) => {
                known.slots = known.slots.saturating_add(host.slots);
                known.most = known.most.saturating_add(host.most);
            }
            None => self.hosts.push(host),
        }
        Ok(())
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.index.contains_key(&name.to_ascii_lowercase())
    }
}

impl FromStr for HostList {
    type Err = Error;

    /// Reads a list such as `a:2,b,n[1-4]:8`.
    fn from_str(text: &str) -> Result<HostList, Error> {
        let mut list = HostList::default();
        list.add_entries(text)?;
        list.unless_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(file: impl AsRef<[u8]>) -> String {
        let hosts = HostList::from_file(file.as_ref()).unwrap().hosts;
        hosts.iter().map(|host| format!("{}={} ", host.name, host.slots)).collect()
    }

    #[test]
    fn both_spellings_may_share_a_file() {
        let file =
            "# ours\n\na:2\nb slots=3 max_slots=4 # big\n\tc\nd max-slots = 5\ne : 0\nf user=me";
        assert_eq!(slots(file), "a=2 b=3 c=1 d=5 e=0 me@f=1 ");
        assert_eq!(slots("n[1,3]:2,::1\n[fd00::2]:4"), "n1=2 n3=2 ::1=1 fd00::2=4 ");
    }

    #[test]
    fn repeats_add_up_and_only_whole_names_repeat() {
        assert_eq!(slots("a\nb\nA:2\nw.1.x\nw.2.x\nw"), "a=3 b=1 w.1.x=1 w.2.x=1 w=1 ");
    }

    #[test]
    fn a_file_may_come_from_any_editor() {
        let text = "\u{feff}a:2\r\n\r\nb\u{a0}slots=1 \r\n";
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [text.as_bytes(), &wide, b"a:2 # caf\xe9\rb\r"] {
            assert_eq!(slots(file), "a=2 b=1 ");
        }
    }

    #[test]
    fn a_bad_line_is_refused_with_its_number() {
        for line in [
            "a:",
            ":2",
            "a:-1",
            "a:two",
            "a:2:3",
            "a:99999999999",
            "a 2",
            "a slot=2",
            "a:2 slots=3",
            "a slots=3 max_slots=2",
            "a user=-x",
            "-a",
            "n[1-",
        ] {
            let error = HostList::from_file(format!("ok\r\n# fine\r\n{line}").as_bytes());
            assert!(error.unwrap_err().0.starts_with("line 3: "), "{line}");
        }
        assert_eq!(HostList::from_file(b"# none\n").unwrap_err().0, "it names no host");
    }
}
