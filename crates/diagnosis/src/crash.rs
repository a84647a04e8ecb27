//! Where ranks were when they crashed or aborted, with like ranks folded.

use std::collections::BTreeMap;

use tutti_evidence::crash::{BadAccess, Crash};
use tutti_evidence::{Address, Module, RankId};

use crate::symbols::{Place, Symbols};
use crate::words;

/// How many places of one stack are shown, and how many different stacks.
const MOST_PLACES: usize = 24;
const MOST_STACKS: usize = 8;

/// What ranks must share to be folded: the signal, the call and the places.
type Likeness = (Option<i32>, Option<String>, Vec<Place>);

/// The MPI call in which the innermost code runs, if it does, and the places outside Tutti.
fn read_stack(symbols: &Symbols, Crash { stack, modules, .. }: &Crash) -> (Option<String>, Vec<Place>) {
    let module = |address: &Address| modules.get(address.module? as usize);
    let is_tutti = |address: &Address| module(address).is_some_and(|module| module.is_tutti);
    let is_libc = |module: &Module| {
        module.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libc.so"))
    };
    let (libc, rest) = stack.split_at(stack.iter().take_while(|it| module(it).is_some_and(is_libc)).count());
    let inside = rest.iter().take_while(|it| is_tutti(it)).count();
    let kept = rest.iter().enumerate().filter(|(index, it)| *index < inside || !is_tutti(it));
    let call = symbols.call(modules, &Vec::from_iter(kept.map(|it| *it.1)));
    // Of the C library's frames, only the function that the program called says anything.
    let called = libc.last().filter(|_| inside == 0 && call.name.is_none());
    let called = called.and_then(|&address| symbols.places(modules, address).pop());
    (
        call.name.or_else(|| (inside > 0).then(|| "Tutti".into())),
        called.into_iter().chain(call.places).collect(),
    )
}

fn describe(access: &BadAccess, call: Option<&str>) -> String {
    let BadAccess { address, is_write, .. } = *access;
    let verb = is_write.map_or("access", |is_write| if is_write { "write" } else { "read" });
    let place = match (&access.buffer, access.preceding) {
        _ if access.is_stack_overflow => return "The stack has overflowed.".into(),
        (Some((name, start, len)), _) => {
            let (name, offset) = (words::printable(name), address.wrapping_sub(*start));
            return format!(
                "It could not {verb} {name} at byte {offset} of {len}. That buffer is at {start:#x}."
            );
        }
        _ if address < 4096 => ", which comes from a null pointer".into(),
        (_, Some((start, end))) => {
            let past = words::count(address.wrapping_sub(end), "byte");
            format!(", {past} past the end of the memory from {start:#x} to {end:#x}")
        }
        _ => String::new(),
    };
    let buffer = is_write
        .map_or("A buffer", |is_write| if is_write { "Its receive buffer" } else { "Its send buffer" });
    let advice =
        call.map(|_| format!(" {buffer} may be shorter than its count, or freed; --check tells which."));
    format!("It could not {verb} at {address:#x}{place}.{}", advice.unwrap_or_default())
}

/// The report, unless no stack has anything to show. `signal_name` gives a signal in words.
pub fn report(crashes: &BTreeMap<RankId, Crash>, signal_name: fn(i32) -> String) -> Option<String> {
    let symbols = Symbols::read(
        crashes.values().flat_map(|it| it.stack.iter().map(|&address| (&it.modules[..], address))),
    );
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (&id, crash) in crashes {
        let (call, places) = read_stack(&symbols, crash);
        // One of Tutti's own threads may end the job.
        if crash.signal.is_some() || !places.is_empty() {
            groups.entry((crash.signal, call, places)).or_default().push(id);
        }
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((signal, ..), ids)| (signal.is_none(), ids[0]));
    let entry = |((signal, call, places), ids): &(Likeness, Vec<RankId>)| {
        let what = signal.map_or("ended the job".into(), signal_name);
        let mut lines = vec![call.as_ref().map_or(what.clone(), |call| format!("{what} in {call}"))];
        // Recursion repeats a place.
        let runs: Vec<_> = places.chunk_by(|one, other| one == other).collect();
        for (index, run) in runs.iter().take(MOST_PLACES).enumerate() {
            let times = if run.len() > 1 { format!(", {} times", run.len()) } else { String::new() };
            lines.push(format!("{} {}{times}", if index == 0 { "in" } else { "from" }, run[0]));
        }
        lines.extend(runs.get(MOST_PLACES).map(|_| "…".into()));
        let whose = if ids.len() > 1 { format!("On {}: ", words::ranks([ids[0]])) } else { String::new() };
        lines.extend(
            crashes[&ids[0]].access.as_ref().map(|access| whose + &describe(access, call.as_deref())),
        );
        (words::ranks(ids.iter().copied()), lines)
    };
    let mut text = words::columns(groups.iter().take(MOST_STACKS).map(entry).collect());
    if let Some(rest) = groups.get(MOST_STACKS..).filter(|rest| !rest.is_empty()) {
        text += &format!("  and {} elsewhere\n", words::ranks(rest.iter().flat_map(|it| &it.1).copied()));
    }
    (!groups.is_empty()).then_some(text)
}
