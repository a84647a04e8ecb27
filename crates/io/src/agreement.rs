//! Small exchanges by which the ranks of a file come to the same result, be it a value or an error.

use tutti_datatype::Builtin;
use tutti_engine::{Class, Comm, Error, Rank, Result, error};

/// Waits for all ranks, and fails if any of them has: with its own error, or else that of the lowest rank.
pub(crate) async fn agree<T>(comm: &Comm, mine: Result<T>) -> Result<T> {
    let failed = if mine.is_err() { comm.rank().index() } else { comm.size() };
    let first = comm.allreduce_integers([failed as i64], Builtin::Min).await?[0] as usize;
    if first == comm.size() {
        return mine;
    }
    let report = mine.as_ref().err().map(|error| [&[error.class() as u8], error.cause().as_bytes()].concat());
    let report = comm.bcast_vec(report.unwrap_or_default(), Rank::from(first)).await?;
    let (class, cause) = (Class::ALL[usize::from(report[0])], String::from_utf8_lossy(&report[1..]));
    mine.and(Err(Error::new(class, format_args!("on rank {first}: {cause}"))))
}

/// What a rank that has failed gives in place of its numbers, so that success takes one collective and not two. A true
/// number that looks the same only costs the second.
const FAILED: i64 = -1;

/// As [`agree`], and gives every rank's numbers.
pub(crate) async fn gather<const N: usize>(comm: &Comm, mine: Result<[u64; N]>) -> Result<Vec<[u64; N]>> {
    let all =
        comm.allgather_integers(mine.as_ref().map_or([FAILED; N], |own| own.map(u64::cast_signed))).await?;
    if all.contains(&[FAILED; N]) {
        agree(comm, mine).await?;
    }
    Ok(all.into_iter().map(|numbers| numbers.map(i64::cast_unsigned)).collect())
}

/// As [`agree`], and fails unless all give the same value for the argument `name`.
pub(crate) async fn same(comm: &Comm, name: &str, mine: Result<u64>) -> Result<()> {
    same_and_all(comm, name, mine.map(|value| (value, true))).await.map(drop)
}

/// As [`same`], and tells whether the flag of every rank is set.
pub(crate) async fn same_and_all(comm: &Comm, name: &str, mine: Result<(u64, bool)>) -> Result<bool> {
    let own = mine.as_ref().map_or([FAILED; 3], |&(value, flag)| [value as i64, !value as i64, flag.into()]);
    match comm.allreduce_integers(own, Builtin::Min).await? {
        [.., FAILED] => agree(comm, mine.map(|_| false)).await,
        [least, greatest, all] if least == !greatest => Ok(all != 0),
        _ => Err(error!(NotSame, "{name} is not the same on all ranks")),
    }
}

/// Does `work` on rank 0, and gives its result to all.
pub(crate) async fn on_first<const N: usize>(
    comm: &Comm,
    work: impl FnOnce() -> Result<[u64; N]>,
) -> Result<[u64; N]> {
    let mine = if comm.rank() == Rank(0) { work() } else { Ok([0; N]) };
    let mut numbers = mine.as_ref().map_or([FAILED; N], |own| own.map(u64::cast_signed));
    if N != 0 {
        numbers = comm.allreduce_integers(numbers, Builtin::Bor).await?;
    }
    if numbers == [FAILED; N] {
        agree(comm, mine).await?;
    }
    Ok(numbers.map(i64::cast_unsigned))
}
