//! The address table: all that a job's ranks published in one fence. A node's launcher makes it once, and the ranks
//! there share its memory, so a look-up costs no request.
//!
//! It holds the number of entries, an index of their ranks and offsets that is sorted by rank, and the entries.

use std::ops::Deref;

use borsh::BorshDeserialize;

use super::protocol::Entry;

/// A row of the index: a rank, and the offset of one of its entries.
type Row = (u32, u64);
const ROW: usize = 12;

/// Makes the table of `parts`, each of which is whole entries, one after another. A damaged part ends early.
pub fn build<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let (mut index, mut entries) = (Vec::<Row>::new(), Vec::new());
    for mut part in parts {
        let mut before = part;
        while let Ok(Entry { rank, .. }) = Entry::deserialize(&mut part) {
            index.push((rank, entries.len() as u64));
            entries.extend_from_slice(&before[..before.len() - part.len()]);
            before = part;
        }
    }
    index.sort_unstable();
    [tutti_codec::encode(&index), entries].concat()
}

/// A table, wherever its bytes are.
pub struct Table(pub Box<dyn Deref<Target = [u8]> + Send + Sync>);

impl Table {
    /// What `rank` last published under `key`.
    pub fn get(&self, rank: u32, key: &str) -> Option<Vec<u8>> {
        let (&count, rest) = self.0.split_first_chunk()?;
        let (index, entries) = rest.split_at_checked(u32::from_le_bytes(count) as usize * ROW)?;
        let (index, _) = index.as_chunks::<ROW>();
        let parse = |row: &[u8; ROW]| tutti_codec::decode::<Row>(row).unwrap_or_default();
        let rows = index[..index.partition_point(|row| parse(row).0 <= rank)].iter().rev().map(parse);
        let own = rows.take_while(|&(owner, _)| owner == rank);
        own.filter_map(|(_, offset)| Entry::deserialize(&mut entries.get(offset as usize..)?).ok())
            .find(|entry| entry.key == key)
            .map(|entry| entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn part(entries: &[(u32, &str, u8)]) -> Vec<u8> {
        let encode = |&(rank, key, value): &(u32, &str, u8)| {
            tutti_codec::encode(&Entry { rank, key: key.into(), value: vec![value] })
        };
        entries.iter().flat_map(encode).collect()
    }

    #[test]
    fn the_last_value_of_a_ranks_key_is_found() {
        let parts = [part(&[(7, "a", 1), (2, "a", 2), (7, "b", 3)]), part(&[(7, "a", 4), (0, "b", 5)])];
        let table = Table(Box::new(build(parts.iter().map(Vec::as_slice))));
        let found = [(7, "a"), (7, "b"), (2, "a"), (0, "b"), (2, "b"), (3, "a"), (9, "a")]
            .map(|(rank, key)| table.get(rank, key).map(|value| value[0]));
        assert_eq!(found, [Some(4), Some(3), Some(2), Some(5), None, None, None]);
    }

    #[test]
    fn fuzzed_parts_and_tables_do_no_harm() {
        let part = part(&[(1, "a", 1), (0, "b", 2)]);
        tutti_fuzz::Fuzzer::new([build([&part[..]]), part]).run(|bytes| {
            [bytes.to_vec(), build([bytes])].into_iter().any(|it| Table(Box::new(it)).get(1, "a").is_some())
        });
    }
}
