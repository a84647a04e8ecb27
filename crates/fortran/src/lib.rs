//! The names that Fortran programs import from an MPI library: Tutti's own, MPICH's and Open MPI's.
//!
//! There are thousands, so they are in a crate that depends on nothing and is seldom compiled. Each routine is two
//! instructions, which pass a [`Selector`] and the arguments to the one function that [`serve`] names.
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

#![no_std]

mod helpers;
#[rustfmt::skip]
pub mod generated;

use core::arch::naked_asm;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

pub use helpers::TypeTable;

/// Which routine was called, and through which of its names.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Selector(u32);

impl Selector {
    /// The routine's place in the table of bindings.
    #[inline(always)]
    pub fn routine(self) -> usize {
        self.0 as usize >> 3
    }

    /// Whether the name is the profiling twin.
    #[inline(always)]
    pub fn is_twin(self) -> bool {
        self.0 & 1 != 0
    }

    /// Whether each choice buffer comes as an array descriptor, and not as an address.
    #[inline(always)]
    pub fn has_descriptors(self) -> bool {
        self.0 & 2 != 0
    }

    /// Whether the name is one of the `mpi_f08` module's.
    #[inline(always)]
    pub fn is_f08(self) -> bool {
        self.0 & 4 != 0
    }
}

/// The arguments of a call in progress: the saved registers, the link to the caller, and then the caller's stack.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Frame(*const i64);

impl Frame {
    const REGISTERS: usize = if cfg!(target_arch = "x86_64") { 6 } else { 8 };
    /// The words between the registers and the stack, of which the last is the return address.
    const LINK: usize = if cfg!(target_arch = "x86_64") { 1 } else { 2 };

    /// The argument at `index`. Fortran passes nothing but addresses and the lengths of strings.
    ///
    /// # Safety
    /// The call must be in progress, and have that many arguments.
    #[inline(always)]
    pub unsafe fn word(self, index: usize) -> i64 {
        // SAFETY: the caller's promise.
        unsafe { *self.0.add(if index < Self::REGISTERS { index } else { index + Self::LINK }) }
    }

    /// An address in the code that made the call.
    ///
    /// # Safety
    /// The call must be in progress.
    pub unsafe fn caller(self) -> i64 {
        // SAFETY: the caller's promise.
        unsafe { *self.0.add(Self::REGISTERS + Self::LINK - 1) }
    }
}

/// Performs a call. Its result is returned both as an integer and as the bits of a `DOUBLE PRECISION`.
pub type Server = unsafe extern "C-unwind" fn(Selector, Frame) -> i64;

static SERVER: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());

/// Names the function behind every routine. The library does this when it is loaded.
pub fn serve(server: Server) {
    SERVER.store(server as *mut (), Relaxed);
}

/// Makes a [`Frame`] and calls the server. The selector is in a register that holds no argument.
#[unsafe(naked)]
extern "C-unwind" fn enter() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "sub rsp, 56",
        ".cfi_adjust_cfa_offset 56",
        "mov [rsp + 8], rdi; mov [rsp + 16], rsi; mov [rsp + 24], rdx",
        "mov [rsp + 32], rcx; mov [rsp + 40], r8; mov [rsp + 48], r9",
        "mov edi, eax",
        "lea rsi, [rsp + 8]",
        "call [rip + {server}]",
        "movq xmm0, rax",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "ret",
        ".cfi_endproc",
        server = sym SERVER,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "sub sp, sp, 80",
        ".cfi_adjust_cfa_offset 80",
        "stp x0, x1, [sp]; stp x2, x3, [sp, 16]; stp x4, x5, [sp, 32]; stp x6, x7, [sp, 48]",
        "stp x29, x30, [sp, 64]",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "add x29, sp, 64",
        "mov w0, w9",
        "mov x1, sp",
        "adrp x9, {server}",
        "ldr x9, [x9, :lo12:{server}]",
        "blr x9",
        "fmov d0, x0",
        "ldp x29, x30, [sp, 64]",
        "add sp, sp, 80",
        ".cfi_adjust_cfa_offset -80",
        "ret",
        ".cfi_endproc",
        server = sym SERVER,
    );
}

/// Exports routines. Each selector is followed by its names.
macro_rules! routines {
    ($($selector:literal $($name:ident)+;)*) => {$($(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C-unwind" fn $name() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!(concat!("mov eax, ", $selector), "jmp {}", sym crate::enter);
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!(concat!("mov w9, ", $selector), "b {}", sym crate::enter);
        }
    )+)*};
}
use routines;

/// Exports the variables whose addresses are constants such as `MPI_IN_PLACE`. A binary may copy one, so each has
/// the size that the vendor's has.
macro_rules! variables {
    ($($type:ty: $($name:ident)+;)*) => {$($(
        #[unsafe(no_mangle)]
        pub static mut $name: $type = [0; _];
    )+)*};
}
use variables;

/// Exports one of the [`helpers`] under each of some names.
macro_rules! procedures {
    ($($helper:path: $($name:ident)+;)*) => {$($(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            core::arch::naked_asm!("jmp {}", sym $helper);
            #[cfg(target_arch = "aarch64")]
            core::arch::naked_asm!("b {}", sym $helper);
        }
    )+)*};
}
use procedures;

/// Exports what gfortran keeps in a module's object file for a derived type of `$size` bytes.
#[macro_export]
macro_rules! derived_type {
    ($module:literal $type:literal $size:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!("__", $module, "_MOD___def_init_", $module, "_", $type))]
            static DEFAULT: [u8; $size] = [0; _];
            #[unsafe(export_name = concat!("__", $module, "_MOD___vtab_", $module, "_", $type))]
            static TABLE: $crate::TypeTable<{ $size }> =
                $crate::TypeTable::new(concat!($module, "_", $type), &DEFAULT);
        };
    };
}
