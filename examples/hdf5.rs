//! Writes one array with parallel HDF5, as Debian builds it for Open MPI, on a communicator that Rust has made.
//!
//! It needs the feature `c` of `tutti-mpi`, and `-rdynamic`: see the module `tutti_mpi::c`.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use tutti_mpi::Comm;

tutti_mpi::c_interface!(openmpi);

type Id = i64;
type MpiComm = *mut c_void;
type MpiInfo = *mut c_void;

const DEFAULT: Id = 0;
const TRUNCATE: c_uint = 2;
const COLLECTIVE: c_int = 1;
const EACH: u64 = 4;

#[link(name = "hdf5_openmpi")]
unsafe extern "C" {
    static H5P_CLS_FILE_ACCESS_ID_g: Id;
    static H5P_CLS_DATASET_XFER_ID_g: Id;
    static H5T_NATIVE_UINT64_g: Id;
    fn H5open() -> c_int;
    fn H5close() -> c_int;
    fn H5Pcreate(class: Id) -> Id;
    fn H5Pset_fapl_mpio(list: Id, comm: MpiComm, info: MpiInfo) -> c_int;
    fn H5Pget_fapl_mpio(list: Id, comm: *mut MpiComm, info: *mut MpiInfo) -> c_int;
    fn H5Pset_dxpl_mpio(list: Id, mode: c_int) -> c_int;
    fn H5Fcreate(name: *const c_char, flags: c_uint, creation: Id, access: Id) -> Id;
    fn H5Screate_simple(rank: c_int, dims: &u64, most: *const u64) -> Id;
    fn H5Sselect_hyperslab(
        space: Id,
        op: c_int,
        start: &u64,
        stride: *const u64,
        count: &u64,
        block: *const u64,
    ) -> c_int;
    fn H5Dcreate2(
        file: Id,
        name: *const c_char,
        kind: Id,
        space: Id,
        link: Id,
        creation: Id,
        access: Id,
    ) -> Id;
    fn H5Dwrite(set: Id, kind: Id, in_memory: Id, in_file: Id, transfer: Id, items: *const u64) -> c_int;
    fn H5Dclose(set: Id) -> c_int;
    fn H5Fclose(file: Id) -> c_int;
}

// The program itself defines these, in `c_interface!`.
unsafe extern "C" {
    static mut ompi_mpi_info_null: u8;
    fn MPI_Comm_free(comm: *mut MpiComm) -> c_int;
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = CString::new(std::env::args().nth(1).ok_or("usage: hdf5 FILE")?)?;
    let world = tutti_mpi::init()?;
    let writers = world.split(0, -(world.rank() as i32))?;
    let (start, total) = (writers.rank() as u64 * EACH, writers.size() as u64 * EACH);
    let items = [1000 + world.rank() as u64; EACH as usize];
    let (handle, mut returned) = (writers.to_c::<MpiComm>()?, null_mut());

    // SAFETY: the calls are made as HDF5's manual says, on one thread, and every pointer outlives its call.
    let hdf5s = unsafe {
        assert!(H5open() >= 0);
        let (access, transfer) = (H5Pcreate(H5P_CLS_FILE_ACCESS_ID_g), H5Pcreate(H5P_CLS_DATASET_XFER_ID_g));
        // From Rust to C.
        assert!(H5Pset_fapl_mpio(access, handle.raw(), (&raw mut ompi_mpi_info_null).cast()) >= 0);
        assert!(H5Pset_dxpl_mpio(transfer, COLLECTIVE) >= 0);
        let (file, kind) = (H5Fcreate(path.as_ptr(), TRUNCATE, DEFAULT, access), H5T_NATIVE_UINT64_g);
        let (own, all) = (H5Screate_simple(1, &EACH, null()), H5Screate_simple(1, &total, null()));
        let set = H5Dcreate2(file, c"ranks".as_ptr(), kind, all, DEFAULT, DEFAULT, DEFAULT);
        assert!(H5Sselect_hyperslab(all, 0, &start, null(), &EACH, null()) >= 0);
        assert!(H5Dwrite(set, kind, own, all, transfer, items.as_ptr()) >= 0);
        assert!(H5Dclose(set) >= 0 && H5Fclose(file) >= 0);

        // From C to Rust: HDF5 gives a duplicate of the communicator that it keeps.
        assert!(H5Pget_fapl_mpio(access, &mut returned, null_mut()) >= 0);
        let comm = Comm::from_c(returned)?;
        assert!(MPI_Comm_free(&mut returned) == 0 && H5close() >= 0);
        comm
    };
    let order = hdf5s.allgather_one(world.rank())?;
    if hdf5s.rank() == 0 {
        println!("HDF5 wrote {total} items for the ranks {order:?}.");
    }
    Ok(())
}
