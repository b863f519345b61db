//! The Slurm allocation that we run in, as its variables describe it.

use crate::list::Host;
use crate::{Error, HostList, MAX_HOSTS, excerpt, names, number};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// A node has a slot for each of its tasks.
    pub(crate) nodes: HostList,
    /// The job's `--ntasks`.
    pub(crate) tasks: Option<u32>,
}

/// One count for each node, from a list such as `8(x2),4`.
fn counts(text: &str) -> Option<Vec<u32>> {
    let mut counts = Vec::new();
    for part in text.split(',') {
        let repeated = part.strip_suffix(')').and_then(|part| part.split_once("(x"));
        let (count, times) = repeated.unwrap_or((part, "1"));
        let times = number(times).filter(|&times: &usize| times <= MAX_HOSTS - counts.len())?;
        counts.extend(std::iter::repeat_n(number::<u32>(count)?, times));
    }
    Some(counts)
}

impl Allocation {
    /// `None` outside Slurm.
    pub fn current() -> Result<Option<Allocation>, Error> {
        Allocation::described_by(|name| std::env::var(name).ok())
    }

    pub(crate) fn described_by(
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Allocation>, Error> {
        let named = |name| variable(name).filter(|text| !text.is_empty()).map(|text| (name, text));
        let Some((name, list)) = named("SLURM_JOB_NODELIST").or_else(|| named("SLURM_NODELIST"))
        else {
            return Ok(None);
        };
        let names = names::expand(&list).map_err(|error| error.at(name))?;
        // Inside a step, such as an interactive shell, the tasks are only the step's.
        let mut slots = None;
        let sources = ["SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"];
        for (name, text) in sources.into_iter().filter_map(named) {
            let unreadable = || Error(format!("{} is not a list such as 8(x2),4", excerpt(&text)));
            let counts = counts(&text).ok_or_else(|| unreadable().at(name))?;
            slots = slots.or((counts.len() == names.len()).then_some(counts));
        }
        let slots = slots.unwrap_or_else(|| vec![1; names.len()]);
        let mut nodes = HostList::default();
        for (name, slots) in names.into_iter().zip(slots) {
            nodes.add(Host { name, slots, most: u32::MAX })?;
        }
        let tasks = named("SLURM_NTASKS").and_then(|(_, text)| number(&text));
        Ok(Some(Allocation { nodes, tasks: tasks.filter(|&tasks| tasks > 0) }))
    }

    pub fn node_count(&self) -> usize {
        self.nodes.hosts.len()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn allocation(variables: &[(&str, &str)]) -> Result<Option<Allocation>, Error> {
        Allocation::described_by(|name| {
            let found =
                variables.iter().find(|(known, _)| name.strip_prefix("SLURM_") == Some(known));
            found.map(|(_, value)| value.to_string())
        })
    }

    fn slots(variables: &[(&str, &str)]) -> Vec<u32> {
        allocation(variables).unwrap().unwrap().nodes.hosts.iter().map(|host| host.slots).collect()
    }

    #[test]
    fn slots_are_the_jobs_tasks_or_else_its_processors() {
        let (nodes, cpus) = (("JOB_NODELIST", "a,b[1-2]"), ("JOB_CPUS_PER_NODE", "16(x3)"));
        assert_eq!(slots(&[nodes, cpus, ("TASKS_PER_NODE", "8(x2),4")]), [8, 8, 4]);
        assert_eq!(slots(&[nodes, cpus, ("TASKS_PER_NODE", "1")]), [16, 16, 16]);
        assert_eq!(slots(&[nodes]), [1, 1, 1]);
        assert_eq!(allocation(&[cpus]), Ok(None));
    }

    #[test]
    fn a_bad_variable_is_named() {
        for tasks in ["8(x", "x", "1(x99999999999)"] {
            let error = allocation(&[("NODELIST", "a"), ("TASKS_PER_NODE", tasks)]).unwrap_err();
            assert!(error.0.starts_with("SLURM_TASKS_PER_NODE: "), "{error}");
        }
    }
}
