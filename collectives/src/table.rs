//! Which strategy is fastest for what, as text that `undying tune` writes and people may edit.
//!
//! ```text
//! undying-tuning 1
//! # OPERATION SETTING RANKS BYTES STRATEGY
//! allreduce crowded 8 0 host-aware
//! ```

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Op, Strategy, UnknownName};

const HEADING: &str = "undying-tuning";
const VERSION: u32 = 1;

/// How the ranks of a communicator reached one another when the job first started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Setting {
    /// Through one host's memory, with a core for each rank.
    Shared,
    /// The same, with more ranks than cores.
    Crowded,
    /// Every message through a socket.
    Sockets,
    /// Through memory within hosts, and sockets between them.
    Hosts,
}

impl Setting {
    const ALL: [Setting; 4] = [Setting::Shared, Setting::Crowded, Setting::Sockets, Setting::Hosts];

    pub fn name(self) -> &'static str {
        ["shared", "crowded", "sockets", "hosts"][self as usize]
    }
}

impl FromStr for Setting {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Setting, UnknownName> {
        let unknown = || UnknownName::new("a setting", name, Setting::ALL.map(Setting::name));
        Setting::ALL.into_iter().find(|setting| setting.name() == name).ok_or_else(unknown)
    }
}

/// From `ranks` ranks and `bytes` bytes on, until another rule starts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    pub op: Op,
    pub setting: Setting,
    pub ranks: u64,
    /// Of one rank's vector or block.
    pub bytes: u64,
    pub strategy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table(Vec<Rule>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TableError {
    #[error("is not a tuning table: its first line must be `{HEADING} {VERSION}`")]
    Foreign,
    #[error("has format version {0}, newer than this Undying's {VERSION}")]
    Newer(u32),
    #[error("has more than {} rules", Table::MOST_RULES)]
    TooLong,
    #[error("is wrong at line {0}: {1}")]
    Line(usize, String),
}

impl Table {
    /// A job's table must fit the start of its shared memory.
    pub const MOST_RULES: usize = 800;

    pub fn new(mut rules: Vec<Rule>) -> Table {
        rules.sort();
        Table(rules)
    }

    /// What selection starts from on a machine that has not been tuned.
    pub fn built_in() -> Table {
        include_str!("built_in.tuning").parse().expect("a test parses it")
    }

    /// `newer` decides for each operation and setting that it has a rule for.
    pub fn overlaid(mut self, newer: Table) -> Table {
        let same = |a: &Rule, b: &Rule| (a.op, a.setting) == (b.op, b.setting);
        self.0.retain(|old| !newer.0.iter().any(|new| same(old, new)));
        Table::new([self.0, newer.0].concat())
    }

    /// Below the first rule's ranks or bytes, that rule holds too.
    pub fn choose(
        &self,
        op: Op,
        setting: Setting,
        ranks: usize,
        bytes: usize,
    ) -> &'static Strategy {
        /// The rules with the greatest key that is not above `wanted`.
        fn step(rules: &[Rule], key: fn(&Rule) -> u64, wanted: usize) -> &[Rule] {
            let steps = || rules.chunk_by(|a, b| key(a) == key(b));
            let found = steps().rfind(|step| key(&step[0]) <= wanted as u64);
            found.or(steps().next()).unwrap_or_default()
        }
        let start = self.0.partition_point(|rule| (rule.op, rule.setting) < (op, setting));
        let end = self.0.partition_point(|rule| (rule.op, rule.setting) <= (op, setting));
        let rules = step(step(&self.0[start..end], |it| it.ranks, ranks), |it| it.bytes, bytes);
        rules.first().and_then(|rule| op.strategy(&rule.strategy).ok()).unwrap_or(op.fallback())
    }

    pub fn rules(&self) -> &[Rule] {
        &self.0
    }
}

fn parse_rule(line: &str) -> Result<Rule, Box<dyn std::error::Error>> {
    let words: Vec<_> = line.split_whitespace().collect();
    let [op, setting, ranks, bytes, strategy] = words[..] else {
        return Err("a rule is OPERATION SETTING RANKS BYTES STRATEGY".into());
    };
    let number = |word: &str| word.parse().map_err(|_| "RANKS and BYTES are whole numbers");
    let op: Op = op.parse()?;
    let (ranks, bytes, strategy) = (number(ranks)?, number(bytes)?, op.strategy(strategy)?.name);
    Ok(Rule { op, setting: setting.parse()?, ranks, bytes, strategy: strategy.into() })
}

impl FromStr for Table {
    type Err = TableError;

    fn from_str(text: &str) -> Result<Table, TableError> {
        let text = text.replace("\r\n", "\n");
        let lines =
            text.split(['\n', '\r']).map(|line| line.split('#').next().unwrap_or_default().trim());
        let mut lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty());
        match lines.next().and_then(|(_, line)| line.strip_prefix(HEADING)?.trim().parse().ok()) {
            Some(VERSION) => {}
            Some(found) if found > VERSION => return Err(TableError::Newer(found)),
            _ => return Err(TableError::Foreign),
        }
        let mut rules: Vec<Rule> = Vec::new();
        for (number, line) in lines {
            let rule = parse_rule(line).map_err(|why| TableError::Line(number, why.to_string()))?;
            let start = |rule: &Rule| (rule.op, rule.setting, rule.ranks, rule.bytes);
            if rules.iter().any(|earlier| start(earlier) == start(&rule)) {
                return Err(TableError::Line(number, "an earlier rule starts there too".into()));
            } else if rules.len() == Table::MOST_RULES {
                return Err(TableError::TooLong);
            }
            rules.push(rule);
        }
        Ok(Table::new(rules))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING} {VERSION}\n# OPERATION SETTING RANKS     BYTES STRATEGY")?;
        self.0.iter().try_for_each(|Rule { op, setting, ranks, bytes, strategy }| {
            writeln!(f, "{op:11} {:7} {ranks:5} {bytes:9} {strategy}", setting.name())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(rules: &str) -> Result<Table, TableError> {
        format!("undying-tuning 1\n{rules}").parse()
    }

    #[test]
    fn the_built_in_table_reads_back_as_it_is_written() {
        assert_eq!(Table::built_in().to_string().parse(), Ok(Table::built_in()));
    }

    #[test]
    fn any_line_ending_will_do() {
        for ending in ["\r\n", "\r"] {
            assert_eq!(
                Table::built_in().to_string().replace('\n', ending).parse(),
                Ok(Table::built_in())
            );
        }
    }

    #[test]
    fn the_nearest_rule_below_decides() {
        let rules = "bcast shared 16 0 log-once\nbcast shared 4 4096 pipelined # large\n\
                     bcast shared 4 8 host-aware";
        let table = table(rules).unwrap();
        let choose = |ranks, bytes| table.choose(Op::Bcast, Setting::Shared, ranks, bytes).name;
        let chosen = [choose(2, 0), choose(15, 4095), choose(15, 4096), choose(99, 1 << 30)];
        assert_eq!(chosen, ["host-aware", "host-aware", "pipelined", "log-once"]);
        assert_eq!(table.choose(Op::Bcast, Setting::Hosts, 4, 8).name, "binomial");
    }

    #[test]
    fn a_tuned_table_replaces_only_what_it_covers() {
        let both = Table::built_in().overlaid(table("bcast crowded 64 0 pipelined").unwrap());
        assert_eq!(both.choose(Op::Bcast, Setting::Crowded, 3, 8).name, "pipelined");
        assert_eq!(both.choose(Op::Barrier, Setting::Crowded, 32, 0).name, "host-aware");
    }

    #[test]
    fn a_bad_table_is_refused_with_its_line() {
        assert_eq!("".parse::<Table>(), Err(TableError::Foreign));
        assert_eq!("undying-tuning 2".parse::<Table>(), Err(TableError::Newer(2)));
        for bad in ["bcast shared 2 0", "scan shared 2 0 ring", "bcast shared -2 0 binomial"] {
            assert!(matches!(table(bad), Err(TableError::Line(2, _))), "{bad}");
        }
        let twice = table("bcast shared 2 0 binomial\nbcast shared 2 0 log-once");
        assert!(matches!(twice, Err(TableError::Line(3, _))));
        let long: String = (0..999).map(|n| format!("bcast shared 2 {n} binomial\n")).collect();
        assert_eq!(table(&long), Err(TableError::TooLong));
    }
}
