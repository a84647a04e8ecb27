use tutti_mpi::op::Sum;
use tutti_mpi::{ANY_SOURCE, Class, Comm, Result};

use crate::fails;

#[tutti_mpi::test(ranks = 3, mpirun = "--with-ft ulfm")]
#[should_panic(expected = "only 2 of 3 ranks")]
fn survivors_agree_and_go_on(world: &Comm) -> Result<()> {
    let comm = world.dup()?;
    if comm.rank() == 1 {
        std::process::exit(1);
    }
    fails(comm.recv(&mut [0], 1, 0), Class::ProcFailed, "rank 1");
    let mut wildcard = comm.prepare().recv(vec![0], ANY_SOURCE, 0)?;
    wildcard.start()?;
    fails(wildcard.wait(), Class::ProcFailed, "rank 1");
    assert_eq!(comm.failed().translate(0, &comm.group())?, Some(1));

    let agreement = comm.agree(0b101 | 1 << comm.rank())?;
    assert_eq!((agreement.bits, agreement.failure.map(|it| it.class())), (0b101, Some(Class::ProcFailed)));
    assert_eq!(comm.acknowledge_failures().size(), 1);
    assert_eq!(comm.agree(0)?.failure, None);
    wildcard.start()?;
    comm.send(&[4], comm.rank(), 0)?;
    assert_eq!(wildcard.wait()?.source, Some(comm.rank()));

    assert_eq!(comm.agree(1)?.bits, 1);
    if comm.rank() == 0 {
        comm.revoke();
    }
    fails(comm.recv(&mut [0], 2 - comm.rank(), 0), Class::Revoked, "revoked");
    assert!(comm.is_revoked());
    assert_eq!(comm.shrink()?.allreduce_one(world.rank(), Sum)?, 2);
    Ok(())
}
