//! Collectives on Rust values, for the library's own use. On an intercommunicator, the results come from the other
//! group.

use tutti_datatype::{Builtin, Datatype, Predefined};

use super::{Allgather, Allreduce, Alltoall, Bcast, Blocks, Operands, Operator, Root};
use crate::{Buf, Comm, Rank, Result, error};

/// Every caller's future owns or borrows `values` for longer than the operation that it awaits. An operation that is
/// dropped waits for its messages.
fn source<T: Copy>(values: &[T]) -> Buf {
    // SAFETY: see above.
    unsafe { Buf::bytes(values.as_ptr().cast(), size_of_val(values)) }
}

/// As [`source`], for integers that are received.
fn target<T: Copy + Into<i64>>(values: &mut [T]) -> Buf {
    // SAFETY: see `source`; and any bytes make an integer.
    unsafe { Buf::bytes(values.as_mut_ptr().cast(), size_of_val(values)) }
}

fn zeroes(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| error!(NoMem, "cannot allocate {len} bytes"))?;
    bytes.resize(len, 0);
    Ok(bytes)
}

/// Room for blocks of the given lengths.
fn rooms(lengths: &[i64]) -> Result<(Vec<Vec<u8>>, Blocks)> {
    let mut rooms = lengths.iter().map(|&len| zeroes(len as usize)).collect::<Result<Vec<_>>>()?;
    let blocks = Blocks::Listed(rooms.iter_mut().map(|room| target(room)).collect());
    Ok((rooms, blocks))
}

fn integers(input: &[i64], output: &mut [i64], builtin: Builtin) -> Result<Operands> {
    let kernel = builtin.kernel(Datatype::predefined(Predefined::Int64));
    let kernel = kernel.ok_or_else(|| error!(Op, "{} is not defined on integers", builtin.name()))?;
    Ok(Operands { input: source(input), output: target(output), operator: Operator::Kernel(kernel) })
}

impl Comm {
    /// Combines each of `values` over all ranks.
    pub async fn allreduce_integers<const N: usize>(
        &self,
        values: [i64; N],
        by: Builtin,
    ) -> Result<[i64; N]> {
        let mut results = [0; N];
        self.run(&Allreduce(integers(&values, &mut results, by)?)).await?;
        Ok(results)
    }

    /// The `values` of each rank.
    pub async fn allgather_integers<const N: usize>(&self, values: [i64; N]) -> Result<Vec<[i64; N]>> {
        let mut gathered = vec![[0; N]; self.peers().size()];
        let all = Blocks::Even { whole: target(gathered.as_flattened_mut()), each: size_of_val(&values) };
        self.run(&Allgather { own: Some(source(&values)), all }).await?;
        Ok(gathered)
    }

    /// The `bytes` of each rank, however many.
    pub async fn allgather_vecs(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let (gathered, all) = rooms(self.allgather_integers([bytes.len() as i64]).await?.as_flattened())?;
        self.run(&Allgather { own: Some(source(bytes)), all }).await?;
        Ok(gathered)
    }

    /// Sends each rank its entry of `outgoing`, and gives what each sent here.
    pub async fn alltoall_vecs(&self, outgoing: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
        let mut lengths: Vec<_> = outgoing.iter().map(|bytes| bytes.len() as i64).collect();
        let (announced, each) = (lengths.clone(), size_of::<i64>());
        let send = Some(Blocks::Even { whole: source(&announced), each });
        self.run(&Alltoall { send, receive: Blocks::Even { whole: target(&mut lengths), each } }).await?;
        let (incoming, receive) = rooms(&lengths)?;
        let send = Some(Blocks::Listed(outgoing.iter().map(|bytes| source(bytes)).collect()));
        self.run(&Alltoall { send, receive }).await?;
        Ok(incoming)
    }

    /// The `values` of `root`, on an intracommunicator.
    pub async fn bcast_integers<const N: usize>(&self, mut values: [i64; N], root: Rank) -> Result<[i64; N]> {
        self.run(&Bcast { buf: target(&mut values), root: Root::Rank(root) }).await?;
        Ok(values)
    }

    /// The `bytes` of `root`, however many, on an intracommunicator. Those of other ranks are ignored.
    pub async fn bcast_vec(&self, mut bytes: Vec<u8>, root: Rank) -> Result<Vec<u8>> {
        let mut len = [bytes.len() as i64];
        self.run(&Bcast { buf: target(&mut len), root: Root::Rank(root) }).await?;
        if self.rank() != root {
            bytes = zeroes(len[0] as usize)?;
        }
        self.run(&Bcast { buf: target(&mut bytes), root: Root::Rank(root) }).await?;
        Ok(bytes)
    }
}
