//! The options that say where ranks run.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use undying_hosts::{Allocation, Error, HostChoice, HostList, Network, Placement, Reach};

use crate::values;

#[derive(Args)]
#[command(next_help_heading = "Hosts")]
pub struct HostOptions {
    /// The hosts and their slots, as in a:2,b:2 or n[01-16]:8 [default: the Slurm allocation, or this host]
    #[arg(long, value_name = "LIST", conflicts_with = "hostfile")]
    hosts: Vec<String>,

    /// A file with a host on each line, as `a:2` or `a slots=2`.
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,

    /// A host that gets no rank until another is lost. Repeatable.
    #[arg(long, value_name = "HOST")]
    spare: Vec<String>,

    /// Ranks for each host, in place of its slots.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    ppn: Option<u32>,

    /// Fill one host after another, or deal the ranks out in turn.
    #[arg(long, default_value = "block", value_parser = PossibleValuesParser::new(["block", "cyclic"])
        .map(|name| if name == "cyclic" { Placement::Cyclic } else { Placement::Block }))]
    placement: Placement,

    /// How to reach the hosts; with fork, every name stands for this one [default: slurm in an allocation, or ssh]
    #[arg(long, value_parser = PossibleValuesParser::new(["ssh", "slurm", "fork"]).map(|name| reach(&name)))]
    launcher: Option<Reach>,

    /// Use only this network interface between hosts.
    #[arg(long, value_name = "NAME")]
    iface: Option<String>,

    /// Listen only on these ports, as in 50000-50999.
    #[arg(long, value_name = "FIRST-LAST", value_parser = values::ports)]
    port_range: Option<RangeInclusive<u16>>,
}

fn reach(name: &str) -> Reach {
    match name {
        "ssh" => Reach::Ssh,
        "slurm" => Reach::Slurm,
        _ => Reach::Here,
    }
}

/// The hosts of a repeated `--hosts`.
pub fn list(values: &[String]) -> Option<Result<HostList, Error>> {
    (!values.is_empty()).then(|| values.join(",").parse())
}

impl HostOptions {
    pub fn choice(&self) -> Result<HostChoice, Error> {
        Ok(HostChoice {
            hosts: self
                .hostfile
                .as_deref()
                .map(HostList::read)
                .or_else(|| list(&self.hosts))
                .transpose()?,
            allocation: Allocation::current()?,
            spares: undying_hosts::expand(&self.spare.join(","))?,
            per_host: self.ppn,
            placement: self.placement,
            reach: self.launcher,
        })
    }

    pub fn network(&self) -> Network {
        Network { iface: self.iface.clone(), ports: self.port_range.clone() }
    }
}
