//! Runs each collective on a communicator, and checks the result against what its definition gives.

use std::sync::Arc;

use tutti_datatype::{Builtin, Datatype, Predefined};
use tutti_mpi_engine::coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Blocks, Collective, Gather, Operands, Operator, Reduce,
    ReduceScatter, Root, Scan, Scatter, Shares,
};
use tutti_mpi_engine::{Buf, Comm, Group, PeerId, Pending, Rank};

/// What gaps and unwritten items hold.
const BLANK: u64 = u64::MAX;

/// Items of eight bytes, with or without a gap after each.
pub struct Memory {
    pub words: Vec<u64>,
    stride: usize,
    pub buf: Buf,
}

fn item_type(stride: usize) -> Datatype {
    Datatype::resized(0, 8 * stride as i64, Datatype::predefined(Predefined::Uint64)).unwrap()
}

impl Memory {
    pub fn new(stride: usize, items: &[u64]) -> Self {
        let mut words: Vec<_> =
            items.iter().flat_map(|&item| [item, BLANK].into_iter().take(stride)).collect();
        // SAFETY: the tests keep each `Memory` until its operation is complete.
        let buf = unsafe { Buf::new(words.as_mut_ptr().cast(), items.len(), &item_type(stride)) };
        Self { words, stride, buf }
    }

    pub fn blank(stride: usize, count: usize) -> Self {
        Self::new(stride, &vec![BLANK; count])
    }

    #[track_caller]
    pub fn expect(&self, items: &[u64]) {
        assert_eq!(self.words, Self::new(self.stride, items).words);
    }
}

/// Composes two maps `x -> ax + b`, which does not commute.
fn compose(first: u64, second: u64) -> u64 {
    let halves = |map: u64| ((map >> 32) as u32, map as u32);
    let ((a, b), (c, d)) = (halves(first), halves(second));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

/// One set of arguments.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub count: usize,
    /// The root is this rank, modulo the size.
    pub root: usize,
    pub in_place: bool,
    /// Whether blocks differ in length, and reductions use the user's operation.
    pub irregular: bool,
    /// Whether some ranks have gaps between their items.
    pub gaps: bool,
}

impl Case {
    /// Case `number` of 24 that vary everything.
    pub fn numbered(number: usize) -> Self {
        let [in_place, irregular, gaps] = [1, 2, 4].map(|bit| number & bit != 0);
        Self { count: [19, 1, 0][number / 8 % 3], root: number * 7 / 3, in_place, irregular, gaps }
    }
}

/// How a collective is called.
#[derive(Clone, Copy, Debug)]
pub enum Form {
    Future,
    /// It needs a rank that may block.
    Blocking,
    Nonblocking,
    Persistent,
}

impl Form {
    /// A persistent operation is started twice, if it `may_repeat`.
    pub async fn launch(self, comm: &Arc<Comm>, operation: impl Collective, may_repeat: bool) {
        let engine = comm.engine();
        match self {
            Self::Future => comm.run(&operation).await.unwrap(),
            Self::Blocking => comm.perform(&operation).unwrap(),
            Self::Nonblocking => _ = Pending::new(engine, comm.start(operation)).await.unwrap(),
            Self::Persistent => {
                let request = comm.prepare(operation).unwrap();
                for _ in 0..if may_repeat { 2 } else { 1 } {
                    engine.start(request).unwrap();
                    std::future::poll_fn(|_| match engine.collect(request).unwrap() {
                        Some(completion) => std::task::Poll::Ready(completion.outcome.into_result().unwrap()),
                        None => std::task::Poll::Pending,
                    })
                    .await;
                }
                engine.free(request).unwrap();
            }
        }
    }
}

/// One rank's part in a case.
pub struct Trial<'a> {
    comm: &'a Arc<Comm>,
    form: Form,
    case: Case,
    me: PeerId,
    stride: usize,
    in_place: bool,
}

impl<'a> Trial<'a> {
    pub fn new(comm: &'a Arc<Comm>, case: Case) -> Self {
        let me = comm.engine().directory().me();
        let stride = 1 + usize::from(case.gaps && me.0 % 3 != 1);
        Self {
            comm,
            form: Form::Future,
            case,
            me,
            stride,
            in_place: case.in_place && comm.remote_group().is_none(),
        }
    }

    pub fn in_form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    async fn launch(&self, operation: impl Collective) {
        self.form.launch(self.comm, operation, !self.in_place).await;
    }

    /// Checks the collective that has the setting `coll_NAME_algorithm`.
    pub async fn check(&self, name: &str) {
        match name {
            "allgather" => self.allgather().await,
            "allreduce" => self.allreduce().await,
            "alltoall" => self.alltoall().await,
            "barrier" => self.launch(Barrier).await,
            "bcast" => self.bcast().await,
            "gather" => self.gather().await,
            "reduce" => self.reduce().await,
            "reduce_scatter" => self.reduce_scatter().await,
            "scan" if self.comm.remote_group().is_some() => {}
            "scan" => self.scans().await,
            "scatter" => self.scatter().await,
            _ => panic!("{name} has no model"),
        }
    }

    /// What `from` has for `to`. Both directions have one length, as exchanging in place needs.
    fn block(&self, from: PeerId, to: PeerId) -> Vec<u64> {
        let count = self.case.count * if self.case.irregular { (from.index() + to.index()) % 3 } else { 1 };
        values(from.0 << 10 | to.0, count)
    }

    fn per_peer(&self, block: impl Fn(PeerId) -> Vec<u64>) -> Vec<Vec<u64>> {
        self.comm.peers().members().iter().map(|&peer| block(peer)).collect()
    }

    /// Memory for `blocks`, in which only those that are `filled` are written.
    fn lay_out(&self, blocks: &[Vec<u64>], filled: impl Fn(usize) -> bool) -> (Memory, Blocks) {
        let content =
            |(rank, block): (_, &Vec<_>)| if filled(rank) { block.clone() } else { vec![BLANK; block.len()] };
        let memory =
            Memory::new(self.stride, &blocks.iter().enumerate().flat_map(content).collect::<Vec<_>>());
        let blocks = match self.case.irregular {
            true => Blocks::cut(&memory.buf, blocks.iter().map(|block| 8 * block.len())),
            false => Blocks::Even { whole: memory.buf.clone(), each: 8 * self.case.count },
        };
        (memory, blocks)
    }

    /// The root, and how this rank names it. On an intercommunicator it is in the group with the lowest process.
    fn root(&self) -> (PeerId, Root) {
        let (local, peers) = (self.comm.group(), self.comm.peers());
        let ours = self.comm.remote_group().is_some() && local.members()[0] < peers.members()[0];
        let group = if ours { local } else { peers };
        let rank = self.case.root % group.size();
        match group.members()[rank] {
            root if !ours => (root, Root::Rank(Rank::from(rank))),
            root => (root, if root == self.me { Root::Here } else { Root::Aside }),
        }
    }

    /// Whether this rank passes a block of its own to or from the root.
    fn has_own_block(&self) -> bool {
        let (peer, root) = self.root();
        matches!(root, Root::Rank(_)) && !(self.in_place && peer == self.me)
    }

    async fn bcast(&self) {
        let (peer, root) = self.root();
        let (data, blank) = (values(peer.0, self.case.count), vec![BLANK; self.case.count]);
        let memory = Memory::new(self.stride, if peer == self.me { &data } else { &blank });
        self.launch(Bcast { buf: memory.buf.clone(), root }).await;
        memory.expect(if root == Root::Aside { &blank } else { &data });
    }

    async fn gather(&self) {
        let (peer, root) = self.root();
        let (mine, expected) = (
            Memory::new(self.stride, &self.block(self.me, peer)),
            self.per_peer(|from| self.block(from, peer)),
        );
        let (memory, all) = self.lay_out(&expected, |rank| self.in_place && rank == self.comm.rank().index());
        let all = if peer == self.me { all } else { Blocks::NONE };
        let own = self.has_own_block().then(|| mine.buf.clone());
        self.launch(Gather { own, all, root, even: !self.case.irregular }).await;
        if peer == self.me {
            memory.expect(&expected.concat());
        }
    }

    async fn scatter(&self) {
        let (peer, root) = self.root();
        let (_memory, all) = self.lay_out(&self.per_peer(|to| self.block(peer, to)), |_| true);
        let all = if peer == self.me { all } else { Blocks::NONE };
        let expected = self.block(peer, self.me);
        let mine = Memory::blank(self.stride, expected.len());
        let own = self.has_own_block().then(|| mine.buf.clone());
        self.launch(Scatter { own, all, root, even: !self.case.irregular }).await;
        if self.has_own_block() {
            mine.expect(&expected);
        }
    }

    async fn allgather(&self) {
        let block = |from| self.block(from, PeerId(1));
        let (mine, expected) = (Memory::new(self.stride, &block(self.me)), self.per_peer(block));
        let (memory, all) = self.lay_out(&expected, |rank| self.in_place && rank == self.comm.rank().index());
        self.launch(Allgather { own: (!self.in_place).then(|| mine.buf.clone()), all }).await;
        memory.expect(&expected.concat());
    }

    async fn alltoall(&self) {
        let outgoing = self.per_peer(|to| self.block(self.me, to));
        let (_source, send) = self.lay_out(&outgoing, |_| true);
        let (memory, receive) = self.lay_out(&outgoing, |_| self.in_place);
        self.launch(Alltoall { send: (!self.in_place).then_some(send), receive }).await;
        memory.expect(&self.per_peer(|from| self.block(from, self.me)).concat());
    }

    fn operator(&self) -> Operator {
        let (stride, datatype) = (self.stride, item_type(self.stride));
        if !self.case.irregular {
            return Operator::Kernel(Builtin::Sum.kernel(&datatype).unwrap());
        }
        let function = move |input: *const u8, inout: *mut u8, count: usize| {
            let (input, inout) = (input.cast::<u64>(), inout.cast::<u64>());
            for at in (0..count).map(|item| item * stride) {
                // SAFETY: the engine passes `count` aligned items of the datatype.
                unsafe { *inout.add(at) = compose(*input.add(at), *inout.add(at)) };
            }
        };
        Operator::User { function: Arc::new(function), datatype, commutative: false }
    }

    fn reduced(&self, members: &[PeerId], count: usize) -> Vec<u64> {
        let op = if self.case.irregular { compose } else { u64::wrapping_add };
        let combine = |left: Vec<u64>, right: Vec<u64>| -> Vec<u64> {
            left.into_iter().zip(right).map(|(a, b)| op(a, b)).collect()
        };
        members.iter().map(|peer| values(peer.0, count)).reduce(combine).unwrap()
    }

    /// Operands with `count` items in and `results` out, and the memory of both. The output's comes last.
    fn operands(&self, count: usize, results: usize) -> (Operands, Vec<Memory>) {
        let mut memory = vec![Memory::new(self.stride, &values(self.me.0, count))];
        memory.extend((!self.in_place).then(|| Memory::blank(self.stride, count)));
        let (input, output) = (memory[0].buf.clone(), memory.last().unwrap().buf.part(0, 8 * results));
        (Operands { input, output, operator: self.operator() }, memory)
    }

    /// Checks the results, and that nothing else was written.
    #[track_caller]
    fn expect(&self, memory: &[Memory], results: &[u64]) {
        let count = memory[0].buf.size() / 8;
        let mut expected = if self.in_place { values(self.me.0, count) } else { vec![BLANK; count] };
        expected[..results.len()].copy_from_slice(results);
        memory.last().unwrap().expect(&expected);
        if !self.in_place {
            memory[0].expect(&values(self.me.0, count));
        }
    }

    async fn allreduce(&self) {
        let (operands, memory) = self.operands(self.case.count, self.case.count);
        self.launch(Allreduce(operands)).await;
        self.expect(&memory, &self.reduced(self.comm.peers().members(), self.case.count));
    }

    async fn reduce(&self) {
        let (peer, root) = self.root();
        let results = if peer == self.me { self.case.count } else { 0 };
        let (operands, memory) = self.operands(self.case.count, results);
        self.launch(Reduce { operands, root }).await;
        self.expect(&memory, &self.reduced(self.comm.peers().members(), results));
    }

    async fn reduce_scatter(&self) {
        let (rank, size) = (self.comm.rank().index(), self.comm.size());
        let total =
            self.case.count * self.comm.remote_group().map_or(2, |remote: &Group| remote.size() * size);
        let start = |rank: usize| total * rank * rank / (size * size);
        let shares = Shares::of((0..size).map(|rank| 8 * (start(rank + 1) - start(rank))));
        let (operands, memory) = self.operands(total, start(rank + 1) - start(rank));
        self.launch(ReduceScatter { operands, shares }).await;
        self.expect(&memory, &self.reduced(self.comm.peers().members(), total)[start(rank)..start(rank + 1)]);
    }

    async fn scans(&self) {
        for exclusive in [false, true] {
            let (operands, memory) = self.operands(self.case.count, self.case.count);
            self.launch(Scan { operands, exclusive }).await;
            match &self.comm.group().members()[..self.comm.rank().index() + usize::from(!exclusive)] {
                [] => self.expect(&memory, &[]),
                members => self.expect(&memory, &self.reduced(members, self.case.count)),
            }
        }
    }
}

/// Items that differ for each `seed`. Their upper halves are odd, so that composing them loses nothing.
fn values(seed: u32, count: usize) -> Vec<u64> {
    let item = |index: u64| {
        (u64::from(seed) << 20 | index).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1 << 32
    };
    (0..count as u64).map(item).collect()
}
