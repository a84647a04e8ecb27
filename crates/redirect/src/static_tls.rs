//! Noticing a program that the loader would treat differently because an audit module is loaded.
//!
//! glibc normally sizes each thread's static TLS block to hold the data of every library that the program starts
//! with. With an audit module it fixes the size before it has seen them (its bug 31991). Initial-exec data must then
//! fit in the small reserve that is meant for `dlopen`, and other data is allocated by `malloc` at first use.

use tutti_layout::Restart;

use crate::object::Object;

/// The bytes that glibc adds to the reserve for each audit module. This module needs none of them.
const EXTRA_RESERVE: usize = 288;

/// The alignment that the block is sure to have.
const BLOCK_ALIGNMENT: usize = if cfg!(target_arch = "x86_64") { 64 } else { 16 };

/// The total size and the greatest alignment of some libraries' thread-local data.
#[derive(Clone, Copy)]
struct Demand {
    size: usize,
    alignment: usize,
}

/// What the objects that have been mapped so far need.
pub struct StaticTls {
    initial_exec: Demand,
    all: Demand,
    /// Whether one of them reaches another's data by the initial-exec model, so that any of it may have to be static.
    is_imported: bool,
}

impl StaticTls {
    pub const NONE: StaticTls = {
        let none = Demand { size: 0, alignment: 0 };
        StaticTls { initial_exec: none, all: none, is_imported: false }
    };

    /// Counts an object that the program starts with, and says whether the program must now be restarted.
    pub fn add(&mut self, object: &Object) -> Option<Restart> {
        let mut is_initial_exec = false;
        for (name, is_defined) in object.initial_exec_symbols() {
            // A relocation with no symbol is for the object's own data. The C library's is always static.
            let is_own = is_defined || name.is_empty();
            is_initial_exec |= is_own;
            self.is_imported |= !is_own && ![&b"errno"[..], b"__h_errno", b"__resp"].contains(&name);
        }
        // The program's own data was counted before the module was loaded.
        let segment = if object.path().is_empty() { None } else { object.thread_local_segment() };
        if let Some(segment) = &segment {
            let alignment = segment.alignment.max(1);
            for demand in
                [Some(&mut self.all), is_initial_exec.then_some(&mut self.initial_exec)].into_iter().flatten()
            {
                demand.size = (demand.size + segment.size).next_multiple_of(alignment);
                demand.alignment = demand.alignment.max(alignment);
            }
        }
        let is_of_glibc = object.soname().starts_with(b"libc.so") || object.soname().starts_with(b"ld-");
        let is_allocator = !is_of_glibc && object.defines(b"malloc");
        let demand = if self.is_imported { self.all } else { self.initial_exec };
        // Such an allocator would be called to allocate its own thread-local data, without end.
        if demand.alignment > BLOCK_ALIGNMENT || (is_allocator && segment.is_some() && !is_initial_exec) {
            Some(Restart::WithoutAudit)
        } else {
            // Sanitizers, which replace `malloc`, must guess where data that is not static lies.
            (demand.size > EXTRA_RESERVE || is_allocator).then_some(Restart::StaticTls)
        }
    }
}
