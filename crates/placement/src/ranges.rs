//! Compressed lists: Slurm's `node[186-187]` and `16(x2)`, and the kernel's `0-3,8`.

use crate::{Error, MAX_HOSTS, Result, parse_count};

/// The longest host name that DNS allows, with room for a user's name before it.
pub(crate) const MAX_NAME: usize = 320;
/// Above any kernel's `NR_CPUS`.
const MAX_CPU: u32 = 1 << 16;

/// Expands a list such as `login,rack[1-2]-node[08-10,15]`.
pub fn expand_hosts(list: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for pattern in split_list(list) {
        names.extend(expand_pattern(pattern, MAX_HOSTS - names.len())?);
    }
    Ok(names)
}

/// Expands a list such as `16(x2),8`.
pub fn expand_counts(list: &str) -> Result<Vec<u32>> {
    let mut counts = Vec::new();
    for item in list.split(',') {
        let repeated = item.trim().strip_suffix(')').and_then(|item| item.split_once("(x"));
        let (count, times) = repeated.unwrap_or((item, "1"));
        let length = counts.len() + parse_count(times, 1)? as usize;
        if length > MAX_HOSTS {
            return Err(too_many());
        }
        counts.resize(length, parse_count(count, 0)?);
    }
    Ok(counts)
}

/// Divides at the commas that are outside brackets.
pub(crate) fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let divides = move |c| {
        inside = c == '[' || (inside && c != ']');
        c == ',' && !inside
    };
    list.split(divides).map(str::trim).filter(|item| !item.is_empty())
}

/// Expands one name with any number of bracketed ranges, to at most `room` names.
pub(crate) fn expand_pattern(pattern: &str, room: usize) -> Result<Vec<String>> {
    let mut parts = Vec::new();
    let (mut count, mut length) = (1_usize, 0);
    let mut rest = pattern;
    while let Some((prefix, after)) = rest.split_once('[') {
        let (inside, after) =
            after.split_once(']').ok_or_else(|| Error(format!("{pattern:?} lacks a `]`")))?;
        let numbers = expand_numbers(inside, room / count)?;
        count *= numbers.len();
        length += prefix.len() + numbers.iter().map(String::len).max().unwrap_or(0);
        parts.push((prefix, numbers));
        rest = after;
    }
    if room == 0 {
        return Err(too_many());
    }
    if length + rest.len() > MAX_NAME {
        return Err(Error(format!("a host's name may have at most {MAX_NAME} characters")));
    }
    let extend = |tails: Vec<String>, (prefix, numbers): &(&str, Vec<String>)| {
        numbers.iter().flat_map(|it| tails.iter().map(move |tail| format!("{prefix}{it}{tail}"))).collect()
    };
    Ok(parts.iter().rfold(vec![rest.to_owned()], extend))
}

/// Expands `08-10,15`, keeping leading zeros.
fn expand_numbers(ranges: &str, room: usize) -> Result<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last, width) = parse_range(range)
            .ok_or_else(|| Error(format!("expected a range such as 3 or 08-10, not {range:?}")))?;
        if (last - first) as usize >= room - numbers.len() {
            return Err(too_many());
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

/// The ends of `3` or `08-10`, and the width of the first.
fn parse_range(range: &str) -> Option<(u32, u32, usize)> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let width = first.trim().len();
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (first <= last && width <= 10).then_some((first, last, width))
}

/// Reads a list of CPUs such as `0-3,8`.
pub(crate) fn parse_cpus(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last, _) = parse_range(range).filter(|range| range.1 < MAX_CPU)?;
        cpus.extend(first..=last);
        if cpus.len() > MAX_CPU as usize {
            return None;
        }
    }
    Some(cpus)
}

/// Writes numbers as `0-3,8`.
pub(crate) fn format_numbers(numbers: &[u32]) -> String {
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join(",")
}

pub(crate) fn too_many() -> Error {
    Error(format!("a list may name at most {MAX_HOSTS} hosts"))
}
