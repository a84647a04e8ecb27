//! Any `serde` value, of a length that the receiver need not know.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tutti_engine::{Result, error};

use crate::data::zeroes;
use crate::{Comm, Message, Peer, Request, Start, Status};

/// In place of a length, says that a rank has no bytes to give. It still takes part, so that nobody waits for it.
const FAILED: usize = usize::MAX;

fn encode<V: Serialize + ?Sized>(value: &V) -> Result<Vec<u8>> {
    rmp_serde::to_vec_named(value)
        .map_err(|cause| error!(Type, "cannot serialize a {}: {cause}", type_name::<V>()))
}

fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V> {
    rmp_serde::from_slice(bytes)
        .map_err(|cause| error!(Type, "the message is no {}: {cause}", type_name::<V>()))
}

fn len_of(encoded: &Result<Vec<u8>>) -> usize {
    encoded.as_ref().map_or(FAILED, Vec::len)
}

/// Fails if one of the ranks' `lens` says that it has failed.
fn require_all(lens: &[usize]) -> Result<()> {
    let failed = lens.iter().position(|&len| len == FAILED);
    failed.map_or(Ok(()), |rank| Err(error!(Type, "rank {rank} could not serialize its value")))
}

fn decode_each<V: DeserializeOwned>(mut bytes: &[u8], lens: &[usize]) -> Result<Vec<V>> {
    lens.iter().map(|&len| decode(bytes.split_off(..len).unwrap_or_default())).collect()
}

/// The bytes of one value for each of `ranks`, and the length of each.
fn encode_each<V: Serialize>(values: &[V], ranks: usize) -> Result<(Vec<u8>, Vec<usize>)> {
    if values.len() != ranks {
        return Err(error!(Count, "there are {} values, but {ranks} ranks", values.len()));
    }
    let each = values.iter().map(encode).collect::<Result<Vec<_>>>()?;
    Ok((each.concat(), each.iter().map(Vec::len).collect()))
}

/// Values of any type that `serde` knows. They travel as MessagePack, with the names of their fields.
///
/// ```
/// # tutti_mpi::testing::on_ranks(3);
/// use std::collections::BTreeMap;
///
/// let world = tutti_mpi::init()?;
/// let counts = BTreeMap::from([("word".repeat(world.rank()), world.rank())]);
/// let all: Vec<BTreeMap<String, usize>> = world.allgather_value(&counts)?;
/// assert_eq!(all[2]["wordword"], 2);
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
///
/// MessagePack has one null, so `Some(None)` and `Some(())` arrive as `None`. If a rank's value cannot be serialized,
/// a collective fails on the ranks that would have got it too. A value that is received cannot borrow from the message:
///
/// ```compile_fail
/// tutti_mpi::init()?.recv_value::<&str>(0, 0)?;
/// # Ok::<(), tutti_mpi::Error>(())
/// ```
impl Comm {
    /// Sends `value`.
    pub fn send_value<V: Serialize + ?Sized>(
        &self,
        value: &V,
        dest: impl Into<Peer>,
        tag: u32,
    ) -> Result<()> {
        self.send(&encode(value)?, dest, tag)
    }

    /// Receives a value. The status counts its bytes.
    pub fn recv_value<V: DeserializeOwned>(&self, source: impl Into<Peer>, tag: u32) -> Result<(V, Status)> {
        self.matched_probe(source, tag)?.recv_value()
    }

    /// Gives every rank the `value` of `root`. Elsewhere it is not used.
    pub fn bcast_value<V: Serialize + DeserializeOwned>(&self, value: Option<V>, root: usize) -> Result<V> {
        if self.rank() != root {
            let mut len = [0];
            self.bcast(&mut len, root)?;
            if len == [FAILED] {
                return Err(error!(Type, "rank {root} could not serialize its value"));
            }
            let mut bytes = zeroes(len[0])?;
            return self.bcast(&mut bytes, root).and_then(|()| decode(&bytes));
        }
        let value = value.ok_or_else(|| error!(Arg, "the root has given no value"));
        let bytes = value.as_ref().map_err(Clone::clone).and_then(encode);
        self.bcast(&mut [len_of(&bytes)], root)?;
        self.bcast(&mut bytes?, root).and(value)
    }

    /// Gives `root` the `value` of each rank. The others get none.
    pub fn gather_value<V: Serialize + DeserializeOwned>(&self, value: &V, root: usize) -> Result<Vec<V>> {
        let bytes = encode(value);
        let mut lens = vec![0; if self.rank() == root { self.size() } else { 0 }];
        self.gather(&[len_of(&bytes)], &mut lens, root)?;
        let given: Vec<_> = lens.iter().map(|&len| if len == FAILED { 0 } else { len }).collect();
        let mut all = zeroes(given.iter().sum())?;
        self.gatherv(bytes.as_deref().unwrap_or_default(), &mut all, &given, root)?;
        bytes.and(require_all(&lens)).and_then(|()| decode_each(&all, &lens))
    }

    /// Gives every rank the `value` of each.
    pub fn allgather_value<V: Serialize + DeserializeOwned>(&self, value: &V) -> Result<Vec<V>> {
        let bytes = encode(value);
        let lens = self.allgather_one(len_of(&bytes))?;
        let bytes = bytes?;
        require_all(&lens)?;
        let mut all = zeroes(lens.iter().sum())?;
        self.allgatherv(&bytes, &mut all, &lens).and_then(|()| decode_each(&all, &lens))
    }

    /// Gives each rank its one of the `values` of `root`. Elsewhere they are not used.
    pub fn scatter_value<V: Serialize + DeserializeOwned>(&self, values: &[V], root: usize) -> Result<V> {
        let encoded =
            if self.rank() == root { encode_each(values, self.size()) } else { Ok(Default::default()) };
        let (failed, mut len) = (vec![FAILED; self.size()], [0]);
        self.scatter(encoded.as_ref().map_or(&failed, |it| &it.1), &mut len, root)?;
        let (all, lens) = encoded?;
        if len == [FAILED] {
            return Err(error!(Type, "rank {root} could not serialize its values"));
        }
        let mut bytes = zeroes(len[0])?;
        self.scatterv(&all, &lens, &mut bytes, root).and_then(|()| decode(&bytes))
    }

    /// Sends each rank its one of `values`, and gives the value from each.
    pub fn alltoall_value<V: Serialize + DeserializeOwned>(&self, values: &[V]) -> Result<Vec<V>> {
        let encoded = encode_each(values, self.size());
        let (failed, mut lens) = (vec![FAILED; self.size()], vec![0; self.size()]);
        self.alltoall(encoded.as_ref().map_or(&failed, |it| &it.1), &mut lens)?;
        let (sent, sent_lens) = encoded?;
        require_all(&lens)?;
        let mut all = zeroes(lens.iter().sum())?;
        self.alltoallv(&sent, &sent_lens, &mut all, &lens).and_then(|()| decode_each(&all, &lens))
    }
}

impl<At> Start<'_, '_, crate::forms::Nonblocking, At> {
    /// Starts [`Comm::send_value`]. The request holds the value's bytes.
    pub fn send_value<V: Serialize + ?Sized>(
        self,
        value: &V,
        dest: impl Into<Peer>,
        tag: u32,
    ) -> Result<Request<Vec<u8>>> {
        self.send(encode(value)?, dest, tag)
    }
}

impl Message<u8> {
    /// Receives it as a value that was sent with [`Comm::send_value`].
    pub fn recv_value<V: DeserializeOwned>(self) -> Result<(V, Status)> {
        let (bytes, status) = self.recv_vec()?;
        Ok((decode(&bytes)?, status))
    }
}
