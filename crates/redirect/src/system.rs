//! The system calls that the module makes.

use core::arch::asm;
use core::ffi::{CStr, c_char};
use core::slice;

const PATH_MAX: usize = 4096;
const AT_FDCWD: usize = -100isize as usize;
const EINTR: isize = 4;

/// The calls, each with its number on x86-64 and on AArch64.
#[derive(Clone, Copy)]
struct Call(usize, usize);

const CLONE: Call = Call(56, 220);
const CLOSE: Call = Call(3, 57);
const DUP3: Call = Call(292, 24);
const EXECVE: Call = Call(59, 221);
const EXIT_GROUP: Call = Call(231, 94);
const FACCESSAT: Call = Call(269, 48);
const LSEEK: Call = Call(8, 62);
const MMAP: Call = Call(9, 222);
const MUNMAP: Call = Call(11, 215);
const OPENAT: Call = Call(257, 56);
const READ: Call = Call(0, 63);
const READLINKAT: Call = Call(267, 78);
const SENDTO: Call = Call(44, 206);
const SHUTDOWN: Call = Call(48, 210);
const SOCKETPAIR: Call = Call(53, 199);
const WAIT4: Call = Call(61, 260);
const WRITE: Call = Call(1, 64);

/// Makes a call, again if a signal interrupts it. The error is the value of `errno`.
///
/// # Safety
/// The arguments are valid for that call.
unsafe fn call<const N: usize>(call: Call, arguments: [usize; N]) -> Result<usize, isize> {
    let number = if cfg!(target_arch = "x86_64") { call.0 } else { call.1 };
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    loop {
        let result: isize;
        // SAFETY: the caller's promise.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("syscall", inlateout("rax") number => result, in("rdi") at(0), in("rsi") at(1), in("rdx") at(2),
                in("r10") at(3), in("r8") at(4), in("r9") at(5), lateout("rcx") _, lateout("r11") _, options(nostack));
            #[cfg(target_arch = "aarch64")]
            asm!("svc 0", in("x8") number, inlateout("x0") at(0) => result, in("x1") at(1), in("x2") at(2),
                in("x3") at(3), in("x4") at(4), in("x5") at(5), options(nostack));
        }
        if result != -EINTR {
            return if (-4095..0).contains(&result) { Err(-result) } else { Ok(result as usize) };
        }
    }
}

/// The bytes of a C string.
///
/// # Safety
/// `text` ends with a zero, and lives for `'a`.
pub unsafe fn c_string<'a>(text: *const c_char) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_bytes()
}

/// A path that is also a C string.
pub struct PathBuffer {
    room: [u8; PATH_MAX],
    length: usize,
}

impl PathBuffer {
    pub const EMPTY: PathBuffer = PathBuffer { room: [0; PATH_MAX], length: 0 };

    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.length]
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.room.as_ptr().cast()
    }

    /// Becomes `parts`, one after another, or empty if they do not fit.
    pub fn set(&mut self, parts: &[&[u8]]) -> &mut PathBuffer {
        let fits = parts.iter().map(|part| part.len()).sum::<usize>() < PATH_MAX;
        self.length = 0;
        for part in parts.iter().filter(|_| fits) {
            self.room[self.length..][..part.len()].copy_from_slice(part);
            self.length += part.len();
        }
        self.room[self.length] = 0;
        self
    }

    /// Becomes the path of the running program, or empty if there is no `/proc`.
    pub fn set_to_program(&mut self) -> &mut PathBuffer {
        let (link, room) = (c"/proc/self/exe".as_ptr() as usize, self.room.as_mut_ptr() as usize);
        // SAFETY: it reads a C string, and writes at most `PATH_MAX - 1` bytes.
        self.length = unsafe { call(READLINKAT, [AT_FDCWD, link, room, PATH_MAX - 1]) }.unwrap_or(0);
        self.room[self.length] = 0;
        self
    }
}

/// Whether the byte at `address` can be read.
pub fn is_readable(address: usize) -> bool {
    const EFAULT: isize = 14;
    // SAFETY: the kernel reads a path there, or reports that it cannot. The descriptor is none.
    unsafe { call(FACCESSAT, [usize::MAX, address, 0]) != Err(EFAULT) }
}

/// An open file or socket.
struct Descriptor(usize);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        let _ = unsafe { call(CLOSE, [self.0]) };
    }
}

/// A file's contents, or memory full of zeros. Writes to it stay in this process.
pub struct Mapping {
    start: usize,
    length: usize,
}

impl Mapping {
    fn new(length: usize, flags: usize, descriptor: usize) -> Option<Mapping> {
        const PROT_READ_WRITE: usize = 3;
        const MAP_PRIVATE_NORESERVE: usize = 0x4002;
        // SAFETY: the kernel chooses an address that is free.
        let start =
            unsafe { call(MMAP, [0, length, PROT_READ_WRITE, MAP_PRIVATE_NORESERVE | flags, descriptor, 0]) };
        Some(Mapping { start: start.ok()?, length })
    }

    pub fn zeros(length: usize) -> Option<Mapping> {
        const MAP_ANONYMOUS: usize = 0x20;
        Mapping::new(length, MAP_ANONYMOUS, usize::MAX)
    }

    pub fn of_file(path: &PathBuffer) -> Option<Mapping> {
        const O_CLOEXEC_NONBLOCK: usize = 0o2004000;
        const SEEK_END: usize = 2;
        // SAFETY: the path is a C string, and the descriptor is open.
        unsafe {
            let file = Descriptor(call(OPENAT, [AT_FDCWD, path.as_ptr() as usize, O_CLOEXEC_NONBLOCK]).ok()?);
            Mapping::new(call(LSEEK, [file.0, 0, SEEK_END]).ok()?, 0, file.0)
        }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: that much is mapped until the value is dropped.
        unsafe { slice::from_raw_parts(self.start as *const u8, self.length) }
    }

    /// Its contents as a list of pointers.
    pub fn pointers(&mut self) -> &mut [*const c_char] {
        // SAFETY: it is mapped for writing and aligned to a page, and any bits make a raw pointer.
        unsafe { slice::from_raw_parts_mut(self.start as *mut _, self.length / size_of::<usize>()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the memory any more.
        let _ = unsafe { call(MUNMAP, [self.start, self.length]) };
    }
}

/// Replaces the process's program, and returns only if that fails.
///
/// # Safety
/// `path` is a C string, and the others are lists of them that end with a null pointer.
pub unsafe fn execute(path: *const c_char, arguments: &[*const c_char], environment: &[*const c_char]) {
    // SAFETY: the caller's promise.
    let _ =
        unsafe { call(EXECVE, [path as usize, arguments.as_ptr() as usize, environment.as_ptr() as usize]) };
}

/// A child process, with an empty environment and a socket to this one as its standard input.
pub struct Child {
    pid: usize,
    socket: Descriptor,
}

impl Child {
    /// Starts the program that the first of `arguments` names.
    ///
    /// # Safety
    /// They are C strings, and then a null pointer. The process has one thread.
    pub unsafe fn start(arguments: &[*const c_char]) -> Option<Child> {
        const AF_UNIX: usize = 1;
        const SOCK_STREAM: usize = 1;
        const SIGCHLD: usize = 17;
        let mut pair = [0i32; 2];
        // SAFETY: `socketpair` writes two descriptors, and a `clone` with no stack is a `fork`.
        unsafe {
            call(SOCKETPAIR, [AF_UNIX, SOCK_STREAM, 0, pair.as_mut_ptr() as usize]).ok()?;
            let [socket, theirs] = pair.map(|number| Descriptor(number as usize));
            let pid = call(CLONE, [SIGCHLD]).ok()?;
            if pid == 0 {
                let _ = call(CLOSE, [socket.0]);
                // This fails if the socket is standard input already.
                let _ = call(DUP3, [theirs.0, 0]);
                execute(arguments[0], arguments, &[core::ptr::null()]);
                let _ = call(EXIT_GROUP, [127]);
            }
            Some(Child { pid, socket })
        }
    }

    pub fn send(&self, mut bytes: &[u8]) {
        const MSG_NOSIGNAL: usize = 0x4000;
        while !bytes.is_empty() {
            // SAFETY: it reads that many bytes.
            match unsafe { call(SENDTO, [self.socket.0, bytes.as_ptr() as usize, bytes.len(), MSG_NOSIGNAL]) }
            {
                Ok(sent) => bytes = &bytes[sent..],
                Err(_) => return,
            }
        }
    }

    /// Ends the child's input, reads what it sends into `room`, and waits for it to exit.
    pub fn finish(self, room: &mut Mapping) -> &[u8] {
        const SHUT_WR: usize = 1;
        let (Child { pid, socket }, mut filled) = (self, 0);
        // SAFETY: `read` writes only to the part of `room` that is left.
        unsafe {
            let _ = call(SHUTDOWN, [socket.0, SHUT_WR]);
            while let Ok(length @ 1..) = call(READ, [socket.0, room.start + filled, room.length - filled]) {
                filled += length;
            }
            drop(socket);
            let _ = call(WAIT4, [pid]);
        }
        &room.bytes()[..filled]
    }
}

/// Writes to the standard error stream in one piece, so that the lines of several ranks do not mix.
pub fn write_error(parts: &[&[u8]]) {
    let mut text = PathBuffer::EMPTY;
    let text = text.set(parts).bytes();
    // SAFETY: it reads that many bytes.
    let _ = unsafe { call(WRITE, [2, text.as_ptr() as usize, text.len()]) };
}
