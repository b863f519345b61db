//! `undying strategies`, and the options that choose among them.

use std::path::PathBuf;

use clap::Args;
use undying_collectives::{Choice, Op};
use undying_launcher::Error;
use undying_launcher::strategies::Wishes;

use crate::output::print;

#[derive(Args)]
#[group(id = "strategies")]
pub struct Options {
    /// Carry out a collective in one way, as in allreduce=ring. Repeatable. `undying strategies` lists them.
    #[arg(long, value_name = "OP=NAME")]
    pub strategy: Vec<Choice>,

    /// The table from which strategies are chosen otherwise [default: the one from `undying tune`]
    #[arg(long, value_name = "FILE")]
    pub tuning: Option<PathBuf>,
}

impl From<Options> for Wishes {
    fn from(Options { strategy, tuning }: Options) -> Wishes {
        Wishes { choices: strategy, tuning }
    }
}

#[derive(Args)]
pub struct ListOptions {
    /// Print each operation's names as JSON.
    #[arg(long)]
    json: bool,

    /// Print the table from which a new job would choose.
    #[arg(long, conflicts_with = "json")]
    table: bool,
}

pub fn list(options: &ListOptions) -> Result<u8, Error> {
    let text = if options.table {
        Wishes::default().table()?.to_string()
    } else if options.json {
        let names = |op: Op| op.strategies().map(|strategy| strategy.name).collect();
        format!(
            "{}\n",
            serde_json::Value::Object(
                Op::ALL.map(|op| (op.name().into(), names(op))).into_iter().collect()
            )
        )
    } else {
        let strategies = Op::ALL.into_iter().flat_map(Op::strategies);
        strategies
            .map(|it| format!("{:35} {}\n", format!("{}={}", it.op, it.name), it.summary))
            .collect()
    };
    print(text)
}
