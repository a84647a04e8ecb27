//! The node of each rank, in a form whose size does not grow with a regular job.
//!
//! Its text is that of `PMI_process_mapping`. `(vector,(0,2,4),(2,1,3))` puts four ranks on each of the two nodes
//! from node 0, and then three on node 2. The pattern repeats until the ranks run out.

use std::fmt;

/// Consecutive ranks on consecutive nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Block {
    first_rank: u32,
    first_node: u32,
    nodes: u32,
    ranks_each: u32,
}

/// The node of each rank of a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeMap {
    size: u32,
    /// How many ranks the blocks have, after which they repeat.
    period: u32,
    blocks: Vec<Block>,
}

impl NodeMap {
    /// From blocks of first node, nodes and ranks on each.
    fn of_blocks(size: u32, blocks: impl IntoIterator<Item = [u32; 3]>) -> Self {
        let mut map = Self { size, period: 0, blocks: Vec::new() };
        for [first_node, nodes, ranks_each] in blocks {
            if map.period < size {
                map.blocks.push(Block { first_rank: map.period, first_node, nodes, ranks_each });
                map.period = map.period.saturating_add(nodes.saturating_mul(ranks_each));
            }
        }
        map
    }

    /// Describes `nodes`, the node of each rank, by their shortest repeating pattern.
    pub fn new(nodes: &[u32]) -> Self {
        let restart = (1..nodes.len()).find(|&at| nodes[at] == nodes[0] && nodes[at - 1] != nodes[0]);
        let period = restart.filter(|&period| nodes.starts_with(&nodes[period..])).unwrap_or(nodes.len());
        let mut blocks: Vec<[u32; 3]> = Vec::new();
        for run in nodes[..period].chunk_by(|a, b| a == b) {
            match blocks.last_mut() {
                Some([first, count, each]) if *first + *count == run[0] && *each as usize == run.len() => {
                    *count += 1
                }
                _ => blocks.push([run[0], 1, run.len() as u32]),
            }
        }
        Self::of_blocks(nodes.len() as u32, blocks)
    }

    /// The map of `size` ranks that `text` describes, if it is one.
    pub fn parse(text: &str, size: u32) -> Option<Self> {
        let block = |block: &str| {
            let numbers: Option<Vec<u32>> = block.split(',').map(|number| number.parse().ok()).collect();
            let block @ [first, count, each] = numbers?.try_into().ok()?;
            (count > 0 && each > 0 && first.checked_add(count).is_some()).then_some(block)
        };
        let blocks = text.strip_prefix("(vector,(")?.strip_suffix("))")?.split("),(").map(block);
        Some(Self::of_blocks(size, blocks.collect::<Option<Vec<_>>>()?))
    }

    /// How many ranks the job has.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The node of `rank`, if the job has that rank.
    pub fn node(&self, rank: u32) -> Option<u32> {
        let rank = (rank < self.size).then(|| rank % self.period)?;
        let block = self.blocks[self.blocks.partition_point(|block| block.first_rank <= rank) - 1];
        Some(block.first_node + (rank - block.first_rank) / block.ranks_each)
    }

    /// The ranks on `node`, in order. The other ranks are not visited.
    pub fn ranks_on(&self, node: u32) -> Vec<u32> {
        let run = |block: &Block| {
            let index = node.checked_sub(block.first_node).filter(|&index| index < block.nodes)?;
            let first = block.first_rank.saturating_add(index.saturating_mul(block.ranks_each));
            Some(first..first.saturating_add(block.ranks_each))
        };
        let pattern = self.blocks.iter().filter_map(run).flatten();
        let pattern: Vec<_> = pattern.take_while(|&rank| rank < self.size).collect();
        let starts = (0..self.size).step_by(self.period.max(1) as usize).take_while(|_| !pattern.is_empty());
        let ranks = starts.flat_map(|start| pattern.iter().map(move |&rank| start.saturating_add(rank)));
        ranks.take_while(|&rank| rank < self.size).collect()
    }

    /// No node has more ranks than this. For a regular job it is exact.
    pub fn bound_on_a_node(&self) -> u64 {
        let in_pattern: u64 = self.blocks.iter().map(|block| u64::from(block.ranks_each)).sum();
        (in_pattern * u64::from(self.size.div_ceil(self.period.max(1)))).min(self.size.into())
    }

    /// The ranks on the node of `rank`, itself included.
    pub fn ranks_beside(&self, rank: u32) -> Vec<u32> {
        self.node(rank).map(|node| self.ranks_on(node)).unwrap_or_default()
    }
}

impl fmt::Display for NodeMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(vector")?;
        self.blocks
            .iter()
            .try_for_each(|it| write!(f, ",({},{},{})", it.first_node, it.nodes, it.ranks_each))?;
        f.write_str(")")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn nodes_of(map: &NodeMap) -> Vec<u32> {
        (0..).map_while(|rank| map.node(rank)).collect()
    }

    fn assert_consistent(map: &NodeMap) {
        let nodes = nodes_of(map);
        assert_eq!(nodes.len(), map.size() as usize);
        for node in nodes.iter().copied().chain(0..4) {
            let expected: Vec<_> = (0..map.size()).filter(|&rank| nodes[rank as usize] == node).collect();
            assert!(expected.len() as u64 <= map.bound_on_a_node());
            assert_eq!(map.ranks_on(node), expected);
        }
    }

    #[test]
    fn blocks_and_cycles_are_short() {
        assert_eq!(NodeMap::new(&[0, 0, 1, 1, 2]).to_string(), "(vector,(0,2,2),(2,1,1))");
        assert_eq!(NodeMap::new(&[0, 1, 2, 0, 1, 2, 0]).to_string(), "(vector,(0,3,1))");
        assert_eq!(nodes_of(&NodeMap::parse("(vector,(0,2,2))", 5).unwrap()), [0, 0, 1, 1, 0]);
        for bad in ["", "(vector)", "(vector,(0,0,1))", "(vector,(0,2,2),(2,1", "(vector,(4294967295,2,1))"] {
            assert_eq!(NodeMap::parse(bad, 4), None, "{bad}");
        }
    }

    #[test]
    fn any_map_reads_back() {
        let config =
            ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
        proptest!(config, |(nodes in prop::collection::vec(0..3_u32, 1..12))| {
            let map = NodeMap::parse(&NodeMap::new(&nodes).to_string(), nodes.len() as u32).unwrap();
            assert_consistent(&map);
            prop_assert_eq!(nodes_of(&map), nodes);
        });
    }

    #[test]
    fn fuzzed_maps_are_consistent() {
        tutti_fuzz::Fuzzer::new(["(vector,(0,2,4),(2,1,3))", "(vector,(1,4000000000,4000000000))"])
            .run_on_text(|text| NodeMap::parse(text, 30).inspect(assert_consistent).is_some());
    }
}
