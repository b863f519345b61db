//! Sizes, times and faults, as people type them.

use std::time::Duration;

use undying_launcher::{Fault, Moment, Victim};

pub fn size(text: &str) -> Result<u64, String> {
    let parsed = text.trim().parse::<bytesize::ByteSize>();
    parsed.map(|size| size.as_u64()).map_err(|_| "a size looks like 512MiB or 2GB".into())
}

fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| format!("{text:?} is not a time such as 1.5s or 200ms, nor msg:COUNT"))
}

pub fn fault(text: &str) -> Result<Fault, String> {
    let malformed = || "it should look like rank:2@1.5s or rank:1@msg:500".to_owned();
    let (who, when) = text.split_once('@').ok_or_else(malformed)?;
    let (kind, rank) = who.split_once(':').ok_or_else(malformed)?;
    let victim = match kind {
        "rank" => Victim::Rank,
        "daemon" => Victim::Daemon,
        "snapshot" => Victim::Snapshot,
        _ => return Err(format!("{kind:?} is not rank, daemon or snapshot")),
    };
    let moment = match when.strip_prefix("msg:").map(str::parse) {
        Some(Ok(count @ 1..)) => Moment::Message(count),
        Some(_) => return Err("messages are counted from 1, as in msg:500".into()),
        None => Moment::After(duration(when)?),
    };
    Ok(Fault {
        victim,
        rank: rank.parse().map_err(|_| format!("{rank:?} is not a rank's number"))?,
        moment,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_prints_as_it_is_typed() {
        for text in ["rank:2@1.5s", "daemon:0@200ms", "snapshot:1@60s", "rank:1@msg:500"] {
            assert_eq!(fault(text).unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_bad_fault_names_the_part_that_is_wrong() {
        for (text, part) in [
            ("rnak:1@1s", "rnak"),
            ("rank:x@1s", "\"x\""),
            ("rank:1@5", "\"5\""),
            ("rank:1@msg:0", "from 1"),
        ] {
            assert!(fault(text).unwrap_err().contains(part), "{text}");
        }
    }

    #[test]
    fn sizes_take_either_kind_of_unit() {
        assert_eq!(
            ["0", "64MiB", "1.5 GB", "2k"].map(size),
            [Ok(0), Ok(64 << 20), Ok(1_500_000_000), Ok(2000)]
        );
        assert!(size("lots").is_err());
    }
}
