//! C starts and ends MPI, as when a C program calls a Rust library. Here its calls are made from Rust.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use tutti_mpi::{Class, Comm, InterComm, Result};

tutti_mpi::c_interface!(mpich);

const WORLD: c_int = 0x4400_0000;
const INT: c_int = 0x4c00_0405;

unsafe extern "C" {
    fn MPI_Init(count: *mut c_int, arguments: *mut c_void) -> c_int;
    fn MPI_Comm_dup(comm: c_int, copy: &mut c_int) -> c_int;
    fn MPI_Send(item: &c_int, count: c_int, datatype: c_int, dest: c_int, tag: c_int, comm: c_int) -> c_int;
    fn MPI_Cartdim_get(comm: c_int, dimensions: &mut c_int) -> c_int;
    fn MPI_Finalize() -> c_int;
}

fn main() -> Result<()> {
    let (mut copy, mut dimensions) = (0, 0);
    // SAFETY: the calls are made as the standard says, on one thread.
    unsafe {
        assert!(MPI_Init(null_mut(), null_mut()) == 0 && MPI_Comm_dup(WORLD, &mut copy) == 0);
        let (comm, world) = (Comm::from_c(copy)?, tutti_mpi::init()?);
        let other = 1 - comm.rank();
        assert_eq!(MPI_Send(&7, 1, INT, other as c_int, 0, copy), 0);
        assert_eq!(comm.recv_one::<c_int>(other, 0)?.0, 7);

        assert_eq!(world.to_c::<c_int>()?.raw(), WORLD);
        assert_eq!(MPI_Cartdim_get(world.cart([0; 3], [false; 3])?.to_c()?.raw(), &mut dimensions), 0);
        assert_eq!(dimensions, 3);
        let refusals =
            [world.to_c::<*mut c_void>().err(), Comm::from_c(5).err(), InterComm::from_c(copy).err()];
        assert_eq!(refusals.map(|error| error.map(|it| it.class())), [Some(Class::Comm); 3]);
        assert_eq!(MPI_Finalize(), 0);
    }
    println!("shared");
    Ok(())
}
