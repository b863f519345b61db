//! Sizes, times and faults, as people type them.

use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use undying_launcher::{Binding, Blow, Fault, Moment, Unit, Victim};

pub fn size(text: &str) -> Result<u64, String> {
    let parsed = text.trim().parse::<bytesize::ByteSize>();
    parsed.map(|size| size.as_u64()).map_err(|_| "a size looks like 512MiB or 2GB".into())
}

/// `HH:MM:SS` or `D-HH:MM:SS`, as batch systems write it. With fewer fields they disagree.
fn clock_time(text: &str) -> Option<Duration> {
    let (days, time) = text.split_once('-').unwrap_or(("0", text));
    let fields = [days].into_iter().chain(time.split(':')).map(|field| field.parse::<u32>().ok());
    let [days, hours, minutes, seconds] = fields.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let [days, hours, minutes, seconds] = [days, hours, minutes, seconds].map(u64::from);
    Some(Duration::from_secs(((days * 24 + hours) * 60 + minutes) * 60 + seconds))
}

/// In lower case, because the library would take `5M` for five months.
pub fn duration(text: &str) -> Result<Duration, String> {
    let spelled = || humantime::parse_duration(&text.trim().to_ascii_lowercase()).ok();
    let time = clock_time(text.trim()).or_else(spelled);
    time.ok_or_else(|| format!("{text:?} is not a time such as 1.5s, 200ms, 2h30m or 02:30:00"))
}

/// A time that something recurs after.
pub fn period(text: &str) -> Result<Duration, String> {
    let long_enough = |&time: &Duration| time >= Duration::from_millis(1);
    Some(duration(text)?).filter(long_enough).ok_or_else(|| "it must be at least 1ms".into())
}

/// A time, or a bare number of seconds.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let bare = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    bare.map_or_else(|| duration(text), Ok)
}

pub fn variable(setting: OsString) -> Result<(OsString, OsString), String> {
    let mut halves = setting.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let halves = halves.next().filter(|name| !name.is_empty()).zip(halves.next());
    halves.map(|(name, value)| (name.into(), value.into())).ok_or("it should be NAME=VALUE".into())
}

/// Reads `core`, Hydra's `core:4`, or Open MPI's `core:overload-allowed`.
pub fn binding(text: &str) -> Result<Option<Binding>, String> {
    let text = text.to_ascii_lowercase();
    let (name, width) = text.split_once(':').unwrap_or((&text, "1"));
    let unit = match name {
        "none" => return Ok(None),
        "hwthread" => Unit::Thread,
        "core" => Unit::Core,
        "numa" => Unit::Numa,
        "socket" | "package" => Unit::Socket,
        _ => return Err("it should be core, hwthread, numa, socket or none".into()),
    };
    let width = match width {
        "overload-allowed" | "if-supported" => Some(1),
        count => count.parse().ok().filter(|&count| count > 0),
    };
    Ok(Some(Binding { unit, width: width.ok_or("a number of them looks like core:4")? }))
}

/// Reads `FIRST-LAST`, or `FIRST:LAST` as MPICH has it.
pub fn ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once(['-', ':']).unwrap_or((text, text));
    match [first, last].map(|port| port.trim().parse()) {
        [Ok(first @ 1..), Ok(last)] if first <= last => Ok(first..=last),
        _ => Err("a range of ports looks like 50000-50999".into()),
    }
}

/// Reads `KIND:RANK`, or a bare `RANK`.
pub fn blow(who: &str, pause: Option<Duration>) -> Result<(Blow, u32), String> {
    let (kind, rank) = who.split_once(':').unwrap_or(("rank", who));
    let hit = |victim| pause.map_or(Blow::Kill(victim), |time| Blow::Pause(victim, time));
    let blow = match kind {
        "rank" => hit(Victim::Rank),
        "daemon" => hit(Victim::Daemon),
        "snapshot" => hit(Victim::Snapshot),
        "link" if pause.is_none() => Blow::Cut,
        "link" => return Err("a link cannot be paused, but its daemon can".into()),
        _ => return Err(format!("{kind:?} is not rank, daemon, snapshot or link")),
    };
    Ok((blow, rank.parse().map_err(|_| format!("{rank:?} is not a rank's number"))?))
}

pub fn host_timeout(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(500)..=Duration::from_secs(24 * 3600);
    let time = Some(duration(text)?).filter(|time| range.contains(time));
    time.ok_or_else(|| "it must be between 500ms and 24h".into())
}

/// What `--kill` takes.
#[derive(Clone)]
pub enum Kill {
    Process(Fault),
    Host(String, Duration),
}

impl Kill {
    pub fn of_process(&self) -> Option<Fault> {
        if let Kill::Process(fault) = self { Some(*fault) } else { None }
    }

    pub fn of_host(&self) -> Option<(String, Duration)> {
        if let Kill::Host(name, time) = self { Some((name.clone(), *time)) } else { None }
    }
}

pub fn kill(text: &str) -> Result<Kill, String> {
    let Some(rest) = text.strip_prefix("host:") else { return fault(text).map(Kill::Process) };
    let (name, when) = rest.rsplit_once('@').ok_or("it should look like host:n2@3s")?;
    Ok(Kill::Host(name.into(), duration(when)?))
}

pub fn fault(text: &str) -> Result<Fault, String> {
    let (text, pause) = match text.split_once(",pause=") {
        Some((text, time)) => (text, Some(duration(time)?)),
        None => (text, None),
    };
    let (who, when) =
        text.split_once('@').ok_or("it should look like rank:2@1.5s or rank:1@msg:500")?;
    let (blow, rank) = blow(who, pause)?;
    let moment = match when.strip_prefix("msg:").map(str::parse) {
        Some(Ok(count @ 1..)) => Moment::Message(count),
        Some(_) => return Err("messages are counted from 1, as in msg:500".into()),
        None => Moment::After(duration(when).map_err(|error| error + ", nor msg:COUNT")?),
    };
    Ok(Fault { blow, rank, moment })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_prints_as_it_is_typed() {
        for text in [
            "rank:2@1.5s",
            "daemon:0@200ms",
            "snapshot:1@60s",
            "rank:1@msg:500",
            "link:3@1s",
            "daemon:1@msg:9,pause=50ms",
        ] {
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
    fn times_are_taken_as_people_and_batch_systems_write_them() {
        for text in ["90m", "90M", "1.5h", "1h 30min", " 90 minutes ", "01:30:00", "0-1:30:00"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        assert!(["1:30", "90", "-1s", ""].iter().all(|text| duration(text).is_err()));
        assert_eq!(seconds("90"), Ok(Duration::from_secs(90)));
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
