//! The command lines of Hydra and Open MPI, rewritten in `undying run`'s own words.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

/// What another launcher's flag comes to.
#[derive(Clone, Copy)]
enum Meaning {
    /// One of our options, with the same value.
    Option(&'static str),
    Words(&'static [&'static str]),
    /// `NAME VALUE` or `NAME=VALUE`, for one of our options.
    Variable(&'static str),
    /// `NAME=VALUE`, or a `NAME` to pass on.
    Export,
    Mapping,
    /// What we do anyway. It has this many values.
    Usual(usize),
    /// A setting of Open MPI's own insides.
    Parameter,
}

/// They are taken with one dash or two.
const FLAGS: [(&[&str], Meaning); 23] = [
    (&["n", "np", "c"], Meaning::Option("ranks")),
    (&["f", "hostfile", "machinefile", "default-hostfile"], Meaning::Option("hostfile")),
    (&["H", "host", "hosts", "hostlist"], Meaning::Option("hosts")),
    (&["N", "npernode", "perhost", "ppn"], Meaning::Option("ppn")),
    (&["wd"], Meaning::Option("wdir")),
    (&["bootstrap"], Meaning::Option("launcher")),
    (&["pernode"], Meaning::Words(&["--ppn=1"])),
    (&["bynode", "rr"], Meaning::Words(&["--placement=cyclic"])),
    (&["byslot", "bycore"], Meaning::Words(&["--placement=block"])),
    (&["bind-to-core"], Meaning::Words(&["--bind-to=core"])),
    (&["bind-to-socket"], Meaning::Words(&["--bind-to=socket"])),
    (&["l"], Meaning::Words(&["--prepend-rank"])),
    (&["h", "help"], Meaning::Words(&["--help"])),
    (&["V", "version"], Meaning::Words(&["--version"])),
    (&["env"], Meaning::Variable("env")),
    (&["genv"], Meaning::Variable("genv")),
    (&["x"], Meaning::Export),
    (&["map-by"], Meaning::Mapping),
    (&["oversubscribe", "allow-run-as-root", "use-hwthread-cpus"], Meaning::Usual(0)),
    (&["envall", "genvall"], Meaning::Usual(0)),
    (&["q", "quiet"], Meaning::Usual(0)),
    (&["envlist", "genvlist"], Meaning::Usual(1)),
    (&["mca", "gmca", "omca", "prtemca", "pmixmca"], Meaning::Parameter),
];

/// The options that concern one program. Any other is the job's, wherever it stands.
const PER_PROGRAM: [&str; 4] = ["--ranks=", "--env=", "--wdir=", "--hosts="];

/// One program's options, each a single word, and its command.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Part {
    pub options: Vec<OsString>,
    pub command: Vec<OsString>,
}

#[derive(Debug, Default)]
pub struct Translation {
    /// The first also has the options of the whole job.
    pub parts: Vec<Part>,
    /// The names of Open MPI's parameters that were given.
    pub ignored: Vec<String>,
}

struct Translator<'a> {
    ours: &'a clap::Command,
    words: VecDeque<OsString>,
    options: Vec<OsString>,
    ignored: Vec<String>,
}

fn option(name: &str, value: OsString) -> OsString {
    [format!("--{name}=").into(), value].into_iter().collect()
}

fn is_flag(word: &OsString) -> bool {
    word.as_bytes().starts_with(b"-") && word != "--" && word != "-"
}

/// `--map-by`, as in `node`, `ppr:2:node` or `slot:PE=4`.
fn mapping(text: &str) -> Option<Vec<String>> {
    let text = text.to_ascii_lowercase();
    let fields: Vec<_> = text.split([':', ',']).collect();
    let (first, modifiers) = match &fields[..] {
        ["ppr", count, "node", rest @ ..] => (Some(format!("--ppn={count}")), rest),
        ["node", rest @ ..] => (Some("--placement=cyclic".into()), rest),
        ["" | "slot" | "core" | "hwthread" | "socket" | "package" | "numa", rest @ ..] => {
            (None, rest)
        }
        _ => return None,
    };
    let mut options = Vec::from_iter(first);
    for modifier in modifiers.iter().filter(|&&modifier| modifier != "oversubscribe") {
        options.push(format!("--cpus-per-rank={}", modifier.strip_prefix("pe=")?));
    }
    Some(options)
}

impl Translator<'_> {
    fn value(&mut self, flag: &str) -> Result<OsString, String> {
        self.words.pop_front().ok_or_else(|| format!("{flag} needs a value"))
    }

    fn meaning(&self, name: &str) -> Option<Meaning> {
        FLAGS.iter().find(|(names, _)| names.contains(&name)).map(|&(_, meaning)| meaning)
    }

    fn take_flag(&mut self, word: OsString) -> Result<(), String> {
        let bytes = word.as_bytes();
        let is_short_count =
            bytes.starts_with(b"-n") && bytes.get(2).is_some_and(u8::is_ascii_digit);
        let (flag, attached) = match bytes.iter().position(|&byte| byte == b'=') {
            _ if is_short_count => (&bytes[..2], Some(&bytes[2..])),
            Some(sign) => (&bytes[..sign], Some(&bytes[sign + 1..])),
            None => (bytes, None),
        };
        let flag = &*String::from_utf8_lossy(flag);
        let name = flag.strip_prefix("--").unwrap_or(&flag[1..]);
        let ours = self.ours.get_arguments().find(|known| known.get_long() == Some(name));
        let remaining = self.words.len();
        attached
            .into_iter()
            .for_each(|it| self.words.push_front(std::ffi::OsStr::from_bytes(it).into()));
        match (self.meaning(name), ours) {
            (Some(meaning), _) => self.translate(flag, meaning)?,
            (None, Some(known)) if known.get_action().takes_values() => {
                let value = self.value(flag)?;
                self.options.push(option(name, value));
            }
            (None, Some(_)) => self.options.push(format!("--{name}").into()),
            // Clap suggests what was meant.
            (None, None) if flag.starts_with("--") => self.options.push(flag.into()),
            (None, None) => return Err(format!("unexpected argument '{flag}' found")),
        }
        let is_known = ours.is_some() || self.meaning(name).is_some();
        match is_known && self.words.len() > remaining {
            true => Err(format!("{flag} takes no value")),
            false => Ok(()),
        }
    }

    fn translate(&mut self, flag: &str, meaning: Meaning) -> Result<(), String> {
        let has_value = |word: &OsString| word.as_bytes().contains(&b'=');
        let options = match meaning {
            Meaning::Option(name) => vec![option(name, self.value(flag)?)],
            Meaning::Words(words) => words.iter().map(Into::into).collect(),
            Meaning::Variable(name) => {
                let mut setting = self.value(flag)?;
                if !has_value(&setting) {
                    setting.extend(["=".into(), self.value(flag)?]);
                }
                vec![option(name, setting)]
            }
            // Every variable is passed on in any case.
            Meaning::Export => Some(self.value(flag)?)
                .filter(has_value)
                .map(|it| option("env", it))
                .into_iter()
                .collect(),
            Meaning::Mapping => {
                let text = self.value(flag)?.to_string_lossy().into_owned();
                let unknown = || {
                    format!("{flag} takes slot, core, node or ppr:N:node, and :PE=N; not {text:?}")
                };
                mapping(&text).ok_or_else(unknown)?.into_iter().map(Into::into).collect()
            }
            Meaning::Usual(values) => {
                return (0..values).try_for_each(|_| self.value(flag).map(drop));
            }
            Meaning::Parameter => {
                let name = self.value(flag)?;
                self.ignored.push(name.to_string_lossy().into_owned());
                return self.value(flag).map(drop);
            }
        };
        self.options.extend(options);
        Ok(())
    }

    fn take_options(&mut self) -> Result<Vec<OsString>, String> {
        while let Some(word) = self.words.pop_front_if(|word| is_flag(word)) {
            self.take_flag(word)?;
        }
        Ok(std::mem::take(&mut self.options))
    }

    /// Whether the words that are left begin with options that say how many ranks.
    fn a_count_follows(&self) -> bool {
        let (ours, words) = (self.ours, self.words.clone());
        let mut trial = Translator { ours, words, options: Vec::new(), ignored: Vec::new() };
        let _ = trial.take_options().map(|options| trial.options = options);
        trial.options.iter().any(|word| word.as_bytes().starts_with(b"--ranks="))
    }
}

/// `ours` is the `run` command. A `:` begins another program if `-n` follows it, or always when we
/// stand in for `mpiexec`. After `--` every word is the program's.
pub fn translate(
    ours: &clap::Command,
    words: impl IntoIterator<Item = OsString>,
    is_mpiexec: bool,
) -> Result<Translation, String> {
    let words = words.into_iter().collect();
    let mut translator = Translator { ours, words, options: Vec::new(), ignored: Vec::new() };
    let mut parts = Vec::<Part>::new();
    loop {
        let mut part = Part { options: translator.take_options()?, command: Vec::new() };
        if let Some(first) = parts.first_mut() {
            let is_own = |word: &OsString| {
                PER_PROGRAM.iter().any(|it| word.as_bytes().starts_with(it.as_bytes()))
            };
            first.options.extend(part.options.extract_if(.., |word| !is_own(word)));
        }
        let is_literal = translator.words.pop_front_if(|word| word == "--").is_some();
        let mut has_next = false;
        while let Some(word) = translator.words.pop_front() {
            has_next = word == ":" && !is_literal && (is_mpiexec || translator.a_count_follows());
            if has_next {
                break;
            }
            part.command.push(word);
        }
        parts.push(part);
        if !has_next {
            return Ok(Translation { parts, ignored: translator.ignored });
        }
    }
}

impl Part {
    pub fn into_words(self) -> impl Iterator<Item = OsString> {
        self.options.into_iter().chain(["--".into()]).chain(self.command)
    }
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    fn translated(line: &str, is_mpiexec: bool) -> Result<String, String> {
        let ours = crate::run::RunOptions::augment_args(clap::Command::new("run"));
        let parts = translate(&ours, line.split(' ').map(Into::into), is_mpiexec)?.parts;
        let join = |part: Part| part.into_words().collect::<Vec<_>>().join(" ".as_ref());
        let parts: Vec<_> =
            parts.into_iter().map(|part| join(part).into_string().unwrap()).collect();
        Ok(parts.join(" | "))
    }

    #[test]
    fn both_launchers_flags_become_ours() {
        for (theirs, ours) in [
            ("-np 4 -f h -ppn 2 -l a -l", "--ranks=4 --hostfile=h --ppn=2 --prepend-rank -- a -l"),
            ("-genv A -1 -env B=2 -iface ib0 a", "--genv=A=-1 --env=B=2 --iface=ib0 -- a"),
            ("-n4 -H a,b -x P -x Q=1 --oversubscribe a", "--ranks=4 --hosts=a,b --env=Q=1 -- a"),
            ("--map-by=ppr:2:node:PE=4 --mca a b a", "--ppn=2 --cpus-per-rank=4 -- a"),
            ("--kill rank:1@1s,pause=1s -record a", "--kill=rank:1@1s,pause=1s --record -- a"),
        ] {
            assert_eq!(translated(theirs, false).unwrap(), ours);
        }
    }

    #[test]
    fn a_colon_is_an_argument_unless_a_program_follows() {
        for (line, is_mpiexec, expected) in [
            ("-n 1 a : -l -n 2 b", false, "--ranks=1 --prepend-rank -- a | --ranks=2 -- b"),
            ("-n 1 cut -d : -f 1", false, "--ranks=1 -- cut -d : -f 1"),
            ("-n 1 -- a : -n 2 b", false, "--ranks=1 -- a : -n 2 b"),
            ("a : b", true, "-- a | -- b"),
        ] {
            assert_eq!(translated(line, is_mpiexec).unwrap(), expected);
        }
    }

    #[test]
    fn a_flag_that_cannot_be_honoured_is_refused() {
        for line in ["-genv A", "-frobnicate a", "--map-by ppr:2:socket a", "--record=no a"] {
            assert!(translated(line, false).is_err(), "{line}");
        }
    }
}
