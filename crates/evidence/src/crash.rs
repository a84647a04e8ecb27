//! Where a rank was when it crashed or aborted.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::{Address, Module};

/// An access to memory that the processor refused.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct BadAccess {
    /// Where it went.
    pub address: u64,
    /// Whether it was a write, if the processor says.
    pub is_write: Option<bool>,
    /// Whether the address is where the thread's stack would have grown.
    pub is_stack_overflow: bool,
    /// The start and the end of the accessible memory that ends just before it.
    pub preceding: Option<(u64, u64)>,
    /// The name, address and length of the call's buffer that it lies in, which only a watched call knows.
    pub buffer: Option<(String, u64, u64)>,
}

/// The last words of a rank.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Crash {
    /// The signal that it dies of. There is none if it aborts.
    pub signal: Option<i32>,
    /// What caused the signal.
    pub access: Option<BadAccess>,
    /// The thread's stack, from the innermost frame.
    pub stack: Vec<Address>,
    /// The modules that the stack names.
    pub modules: Vec<Module>,
}
