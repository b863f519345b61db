//! Host names, and Slurm's ranges of them.

use std::net::{IpAddr, Ipv6Addr};

use crate::{Error, MAX_HOSTS, excerpt, number};

/// The longest name in the DNS.
const MAX_NAME: usize = 253;

/// The kernel's name for this host.
pub fn this_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Whether `name` is certain to mean this host. Another of its names is simply reached from outside.
pub fn is_this_host(name: &str) -> bool {
    names_host(name, &this_host())
}

fn names_host(name: &str, host: &str) -> bool {
    let short = host.split('.').next().unwrap_or(host);
    [host, short, "localhost"].iter().any(|known| known.eq_ignore_ascii_case(name))
        || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Refuses whatever `ssh`, `srun` or a shell could take for more than a name.
pub(crate) fn check(name: &str) -> Result<(), Error> {
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let (user, host) = name.split_once('@').unwrap_or(("anyone", name));
    if name.len() <= MAX_NAME && is_word(user) && (is_word(host) || is_ipv6(host)) {
        return Ok(());
    }
    Err(Error(format!("{} is not a host's name", excerpt(name))))
}

pub(crate) fn is_ipv6(text: &str) -> bool {
    text.parse::<Ipv6Addr>().is_ok()
}

/// Splits at the commas that are not in brackets.
pub(crate) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let parts = text.split(move |character| {
        inside = (inside || character == '[') && character != ']';
        character == ',' && !inside
    });
    parts.map(str::trim).filter(|part| !part.is_empty())
}

/// Every name in a list such as `a,b[001,003],r[1-2]n[09-10]`, in order.
pub fn expand(list: &str) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for pattern in split_list(list) {
        names.extend(expand_pattern(pattern)?);
        if names.len() > MAX_HOSTS {
            return Err(too_many());
        }
    }
    Ok(names)
}

pub(crate) fn too_many() -> Error {
    Error(format!("a job can name at most {MAX_HOSTS} hosts"))
}

pub(crate) fn expand_pattern(pattern: &str) -> Result<Vec<String>, Error> {
    let bracketed = pattern.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    if let Some(address) = bracketed.filter(|inside| is_ipv6(inside)) {
        return Ok(vec![address.into()]);
    }
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((text, after)) = rest.split_once('[') {
        let unclosed = || Error(format!("{} lacks a closing bracket", excerpt(pattern)));
        let (ranges, after) = after.split_once(']').ok_or_else(unclosed)?;
        let numbers = expand_ranges(ranges)?;
        if names.len() * numbers.len() > MAX_HOSTS {
            return Err(too_many());
        }
        let join = |name| numbers.iter().map(move |number| format!("{name}{text}{number}"));
        check(&format!("{}{text}0", names[0]))?;
        names = names.iter().flat_map(join).collect();
        rest = after;
    }
    names.into_iter().map(|name| name + rest).map(|name| check(&name).map(|()| name)).collect()
}

/// The numbers in `1-3,08-10`. Each range is as wide as its start.
fn expand_ranges(ranges: &str) -> Result<Vec<String>, Error> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let bounds = number::<u64>(first).zip(number(last));
        let (start, end) = bounds
            .filter(|(start, end)| start <= end && first.len() <= MAX_NAME)
            .ok_or_else(|| Error(format!("{} is not a range such as 01-16", excerpt(range))))?;
        if end - start >= (MAX_HOSTS - numbers.len()) as u64 {
            return Err(too_many());
        }
        numbers
            .extend((start..=end).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_order_and_their_zeros() {
        for (list, names) in [
            ("n[1-2]", "n1 n2"),
            ("b04-[09-10]", "b04-09 b04-10"),
            ("a,b[001,003],c", "a b001 b003 c"),
            ("n[9-11].ib", "n9.ib n10.ib n11.ib"),
            ("r[1-2]n[0-1]", "r1n0 r1n1 r2n0 r2n1"),
            ("[fd00::1],me@10.0.0.[1-2]", "fd00::1 me@10.0.0.1 me@10.0.0.2"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), names);
        }
    }

    #[test]
    fn what_is_not_a_name_is_refused() {
        for (list, complaint) in [
            ("n[1-2", "closing bracket"),
            ("n[3-1]", "not a range"),
            ("n[]", "not a range"),
            ("n1]", "not a host"),
            ("-oProxyCommand=x", "not a host"),
            ("me@-x", "not a host"),
            ("a;b", "not a host"),
            ("n[0-18446744073709551615]", "at most"),
            ("a[1-999]b[1-999]", "at most"),
        ] {
            assert!(expand(list).unwrap_err().0.contains(complaint), "{list}");
        }
    }

    #[test]
    fn a_host_is_known_by_its_whole_name_or_its_first_label() {
        for name in ["w.1.x", "W.1.X", "w", "localhost", "127.0.0.2", "::1"] {
            assert!(names_host(name, "w.1.x"), "{name}");
        }
        assert!(!names_host("w.2.x", "w.1.x") && !names_host("w.2.x", "w"));
    }
}
