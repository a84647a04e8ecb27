//! Reduction operations.

use std::ffi::c_int;
use std::sync::Arc;

use tutti_datatype::sanitizer::Access;
use tutti_datatype::{Builtin, Datatype, Kernel};
use tutti_engine::{Result, error};

use crate::abi::{Abi, Word};
use crate::arguments::{Address, Ptr};
use crate::datatypes::{Committed, Data, Type};
use crate::handle::{Handle, object};

/// A user's function in any language. It takes the input, the input and output, the number of items, and the
/// datatype's handle in C.
pub type Callback = dyn Fn(*const u8, *mut u8, usize, Word) + Send + Sync;

/// What an `MPI_Op` names.
#[derive(Clone)]
pub enum Op {
    /// One of the standard's.
    Builtin(Builtin),
    /// One of the user's.
    User {
        /// The function.
        callback: Arc<Callback>,
        /// Whether the order of the operands makes no difference.
        commutative: bool,
        /// The most items that the function takes at a time.
        longest: usize,
    },
}

object!(Op, Op, Op::builtin);

/// An operation on items of one datatype. It outlives the handles of both.
#[derive(Clone)]
pub enum Bound {
    /// One of the standard's.
    Kernel(Kernel),
    /// One of the user's, which takes the input, the input and output, and any number of items.
    User(Arc<dyn Fn(*const u8, *mut u8, usize) + Send + Sync>),
}

impl Op {
    fn builtin(name: &str) -> Result<Self> {
        let builtin = Builtin::ALL.iter().find(|builtin| builtin.name() == name);
        builtin.map(|&builtin| Self::Builtin(builtin)).ok_or_else(|| error!(Op, "{name} is not supported"))
    }

    /// Whether the order of the operands makes no difference.
    pub fn is_commutative(&self) -> bool {
        match *self {
            Self::Builtin(builtin) => builtin.is_commutative(),
            Self::User { commutative, .. } => commutative,
        }
    }

    /// This operation as a reduction of `datatype`.
    #[inline(always)]
    pub fn bind(&self, datatype: Committed) -> Result<Bound> {
        match *self {
            Self::Builtin(builtin @ (Builtin::Replace | Builtin::NoOp)) => {
                Err(error!(Op, "op is {}, which is only for one-sided calls", builtin.name()))
            }
            Self::Builtin(builtin) => kernel(builtin, &datatype).map(Bound::Kernel).ok_or_else(|| {
                let name = datatype.0.builtin_name().unwrap_or("this derived datatype");
                error!(Op, "op is {}, which is not defined on {name}", builtin.name())
            }),
            Self::User { ref callback, longest, .. } => {
                let (callback, id, datatype) = (callback.clone(), datatype.0.id(), datatype.get().clone());
                Ok(Bound::User(Arc::new(move |input, inout, count| {
                    Type::with_handle(id, &datatype, |handle| {
                        for done in (0..count).step_by(longest) {
                            let offset = done as isize * datatype.extent();
                            let len = longest.min(count - done);
                            callback(
                                input.wrapping_offset(offset),
                                inout.wrapping_offset(offset),
                                len,
                                handle,
                            );
                        }
                    });
                })))
            }
        }
    }
}

/// Open MPI does arithmetic on `MPI_BYTE`, which the standard does not define, and its programs rely on that.
#[inline]
fn kernel(builtin: Builtin, datatype: &Datatype) -> Option<Kernel> {
    builtin.kernel(datatype).or_else(|| {
        let is_allowed = datatype == Datatype::byte() && Abi::current() == Abi::OpenMpi;
        builtin.kernel(tutti_datatype::Predefined::UnsignedChar.datatype()).filter(|_| is_allowed)
    })
}

/// `MPI_Op_create`.
pub fn op_create(user_fn: Address, commute: bool, large: bool) -> Result<Handle<Op>> {
    type Function = unsafe extern "C-unwind" fn(*const u8, *mut u8, *mut usize, *mut Word);
    // SAFETY: the user gave a function of this type. A length or a handle that is an `int` is the low half of a word.
    let function = unsafe { user_fn.function::<Function>() };
    let function = function.ok_or_else(|| error!(Arg, "user_fn is a null pointer"))?;
    let shown = crate::languages::fortran::handles_for(user_fn, crate::Kind::Datatype);
    // SAFETY: the library passes buffers of `len` items, and the other pointers are valid during the call.
    let callback =
        move |input, inout, mut len, handle| unsafe { function(input, inout, &mut len, &mut shown(handle)) };
    let longest = if large { usize::MAX } else { c_int::MAX as usize };
    Ok(Handle::new(Op::User { callback: Arc::new(callback), commutative: commute, longest }))
}

/// `MPI_Op_free`.
pub fn op_free(op: Ptr<Handle<Op>>) -> Result<()> {
    op.get_freeable()?;
    op.free()
}

/// `MPI_Op_commutative`.
pub fn op_commutative(op: &Op) -> Result<bool> {
    Ok(op.is_commutative())
}

/// `MPI_Reduce_local`.
pub fn reduce_local(inbuf: Address, inoutbuf: Data, op: &Op) -> Result<()> {
    let input = Data::new(inbuf, inoutbuf.count, inoutbuf.datatype, "inbuf")?;
    if input.size() > 0 && input.address == inoutbuf.address {
        return Err(error!(Buffer, "inbuf and inoutbuf are the same buffer"));
    }
    for (data, access) in [(input, Access::Read), (inoutbuf, Access::Write)] {
        data.datatype.check_memory(data.address, data.count, 0, data.size(), access);
    }
    let bound = op.bind(input.datatype)?;
    if let (true, Bound::Kernel(kernel)) = (tutti_gpu::is_active(), &bound)
        && let (left, right) = (input.buf(), inoutbuf.buf())
        && let Some(kernel) = tutti_engine::DeviceKernel::new(kernel, [&left, &right])
    {
        kernel.combine(&left, &right, &right);
        return Ok(());
    }
    input.on_host(false, |left| {
        inoutbuf.on_host(true, |right| match bound {
            // SAFETY: the user promises both buffers, and they are distinct.
            Bound::Kernel(kernel) => unsafe { kernel.apply(left, right, input.count) },
            Bound::User(function) => function(left, right, input.count),
        })
    })?
}
