//! Where a function's arguments are, worked out from its role and the names of its parameters.

use crate::abi::Kind;
use crate::arguments::{Decode, Passing, Ptr};
use crate::call::{Args, Call, Role};
use crate::communicators::Communicator;
use crate::handle::Handle;

/// The places of the arguments of a send or a receive.
#[derive(Clone, Copy)]
pub struct Side {
    /// The buffer, which its count and datatype follow.
    pub buffer: usize,
    /// The rank, which the tag follows. A matched receive has none.
    pub peer: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub call: &'static Call,
    pub role: Role,
    pub is_persistent: bool,
    pub send: Option<Side>,
    pub receive: Option<Side>,
    /// The request that it makes.
    pub made: Option<usize>,
    /// The request or requests that it is given. The length of an array comes before it.
    pub given: Option<usize>,
    pub status: Option<usize>,
    pub flag: Option<usize>,
    pub message: Option<usize>,
    comm: Option<usize>,
    count: Option<usize>,
}

fn position(call: &Call, name: &str) -> Option<usize> {
    call.params.iter().position(|param| param.name == name)
}

impl Shape {
    pub fn of(call: &'static Call) -> Self {
        let named = |name| position(call, name);
        let handle = |kind, is_made: bool| {
            let mut params = call.params.iter();
            params.position(|it| {
                it.shape == crate::arguments::Shape::Handle(kind) && (it.passing == Passing::Out) == is_made
            })
        };
        let made = handle(Kind::Request, true);
        let (role, message) = (call.role, named("message"));
        let side = |buffer, peer: Option<usize>, is_there: bool| {
            let buffer = named(buffer)
                .or(named("buf"))
                .filter(|_| is_there && matches!(role, Role::Transfer { .. }))?;
            Some(Side { buffer, peer })
        };
        let is_watched = !matches!(role, Role::Other | Role::Inspection);
        Self {
            call,
            role,
            is_persistent: call.is_persistent,
            send: side("sendbuf", named("dest"), named("dest").is_some()),
            receive: side("recvbuf", named("source"), named("source").or(message).is_some()),
            made,
            given: handle(Kind::Request, false).filter(|_| role != Role::Other),
            status: named("status").or(named("array_of_statuses")).filter(|_| is_watched),
            flag: named("flag"),
            message,
            comm: handle(Kind::Comm, false).filter(|_| is_watched),
            count: named("count").filter(|&count| named("datatype") == Some(count + 1)),
        }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        position(self.call, name)
    }

    /// The argument called `name`, if there is one and it is valid.
    pub fn get<T: Decode>(&self, args: &Args, name: &str) -> Option<T> {
        T::decode(args.raw(self.position(name)?)).ok()
    }

    pub fn comm(&self, args: &Args) -> Option<Handle<Communicator>> {
        let arg = args.raw(self.comm?);
        match arg.param().passing {
            Passing::Value => Handle::decode(arg).ok(),
            _ => Ptr::decode(arg).and_then(Ptr::get).ok(),
        }
    }

    /// Whether the call, which has returned, has no flag or has set it.
    pub fn is_flagged(&self, args: &Args) -> bool {
        self.flag.is_none_or(|flag| Ptr::<bool>::decode(args.raw(flag)).and_then(Ptr::get) == Ok(true))
    }

    /// The size of the buffer of a collective call that has one count.
    pub fn bytes(&self, args: &Args) -> u64 {
        let items = self.count.and_then(|count| args.data(0, count, count + 1).items().ok());
        items.map_or(0, |(count, datatype)| count.saturating_mul(datatype.size()) as u64)
    }
}
