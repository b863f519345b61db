//! `PMI_process_mapping`: which node each rank is on.

use crate::MAX_VALUE;

/// The shortest start of `nodes` that gives all of it when repeated.
fn period(nodes: &[u32]) -> &[u32] {
    let repeats = |&length: &usize| nodes[length..] == nodes[..nodes.len() - length];
    &nodes[..(1..nodes.len()).find(repeats).unwrap_or(nodes.len())]
}

/// Blocks of (first node, nodes, ranks on each).
fn vector(nodes: &[u32]) -> String {
    let mut blocks: Vec<(u32, u32, usize)> = Vec::new();
    for run in nodes.chunk_by(|a, b| a == b) {
        match blocks.last_mut() {
            Some((first, count, each)) if *first + *count == run[0] && *each == run.len() => {
                *count += 1
            }
            _ => blocks.push((run[0], 1, run.len())),
        }
    }
    let blocks = blocks.iter().map(|(first, count, each)| format!(",({first},{count},{each})"));
    format!("(vector{})", blocks.collect::<String>())
}

fn explicit(nodes: &[u32]) -> String {
    nodes.iter().fold("explicit".into(), |text, node| format!("{text},{node}"))
}

/// The first form that fits in a value. Without any, a client compares host names instead.
pub fn describe(nodes: &[u32]) -> Option<String> {
    let forms = [vector(nodes), vector(period(nodes)), explicit(nodes)];
    forms.into_iter().find(|text| text.len() < MAX_VALUE)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// As a client reads it.
    fn read(text: &str, ranks: usize) -> Vec<u32> {
        let numbers: Vec<u32> = text.split([',', '(', ')']).flat_map(str::parse).collect();
        if text.starts_with("explicit,") {
            return numbers;
        }
        let block =
            |it: &[u32]| (0..it[1] * it[2]).map(|rank| it[0] + rank / it[2]).collect::<Vec<_>>();
        numbers.chunks(3).flat_map(block).cycle().take(ranks).collect()
    }

    #[test]
    fn the_usual_placements_are_short_vectors() {
        assert_eq!(describe(&[0, 0, 0, 1]).unwrap(), "(vector,(0,1,3),(1,1,1))");
        assert_eq!(describe(&[0, 0, 1, 1]).unwrap(), "(vector,(0,2,2))");
        let cyclic: Vec<_> = (0..4000).map(|rank| rank % 3).collect();
        assert_eq!(describe(&cyclic).unwrap(), "(vector,(0,3,1))");
    }

    #[test]
    fn a_placement_without_a_pattern_is_explicit() {
        let nodes: Vec<u32> = (0..400u32).map(|rank| rank.count_ones() % 5).collect();
        assert!(describe(&nodes).unwrap().starts_with("explicit,0,1,1,2,"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(8),
            ..ProptestConfig::default()
        })]
        #[test]
        fn a_client_reads_back_the_placement(
            start in prop::collection::vec(0..6u32, 1..300),
            ranks in 1..500usize,
        ) {
            let nodes: Vec<_> = start.into_iter().cycle().take(ranks).collect();
            prop_assert_eq!(read(&describe(&nodes).unwrap(), ranks), nodes);
        }
    }
}
