//! Which processors belong together, and which this thread may use.

use std::fs;
use std::io;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::machine;

fn topology(processor: usize, file: &str) -> String {
    machine::read(format!("/sys/devices/system/cpu/cpu{processor}/topology/{file}"))
}

/// These give the same text for processors of one unit, and none if the kernel does not say.
pub fn core_of(processor: usize) -> String {
    topology(processor, "thread_siblings_list")
}

pub fn socket_of(processor: usize) -> String {
    topology(processor, "physical_package_id")
}

pub fn numa_node_of(processor: usize) -> String {
    let entries = fs::read_dir(format!("/sys/devices/system/cpu/cpu{processor}"));
    let mut names =
        entries.into_iter().flatten().flatten().flat_map(|it| it.file_name().into_string());
    names.find(|name| name.starts_with("node")).unwrap_or_else(|| socket_of(processor))
}

pub fn allowed() -> io::Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&processor| set.is_set(processor)).collect())
}

pub fn confine_to(processors: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    processors.iter().for_each(|&processor| set.set(processor));
    Ok(sched_setaffinity(None, &set)?)
}

/// The processors in the `index`th run of `width` units. The runs wrap around.
pub fn share(
    processors: &[usize],
    unit_of: impl Fn(usize) -> String,
    index: usize,
    width: usize,
) -> Vec<usize> {
    let mut units: Vec<(String, Vec<usize>)> = Vec::new();
    for &processor in processors {
        let name = unit_of(processor);
        match units.iter_mut().find(|(known, _)| *known == name && !name.is_empty()) {
            Some((_, members)) => members.push(processor),
            None => units.push((name, vec![processor])),
        }
    }
    let run = units.iter().cycle().skip(index * width % units.len().max(1));
    run.take(width.min(units.len())).flat_map(|(_, members)| members.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_whole_units_of_the_allowed_processors() {
        let share =
            |index, width| share(&[0, 1, 3, 4, 5], |cpu| (cpu % 4).to_string(), index, width);
        assert_eq!(
            [0, 1, 2, 3].map(|index| share(index, 1)),
            [&[0, 4][..], &[1, 5], &[3], &[0, 4]]
        );
        assert_eq!(share(1, 2), [3, 0, 4]);
        assert_eq!(share(0, 99).len(), 5);
    }
}
